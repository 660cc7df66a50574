"""Loss curves for TensorBoard, an optional extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from boildown.core.errors import InputError
from boildown.core.files import PathLike
from boildown.core.progress import Progress, watch


@contextmanager
def to_tensorboard(folder: PathLike) -> Iterator[None]:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise InputError("--tensorboard needs the tensorboard package. Run: pip install tensorboard") from error

    def record(progress: Progress) -> None:
        if progress.point:
            writer.add_scalar("loss", progress.point[1], progress.point[0])

    with SummaryWriter(str(folder)) as writer, watch(record):
        yield
