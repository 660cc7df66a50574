"""A dataset that nothing was tuned on, saved in each layout that boildown reads."""

import io
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

CLASSES = 6


def _png(image: np.ndarray) -> bytes:
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def idx_header(shape: tuple[int, ...], dtype: str = "u1") -> bytes:
    return bytes([0, 0, {"u1": 8, ">i4": 12}[dtype], len(shape)]) + np.array(shape, ">u4").tobytes()


def write_layouts(folder: Path, count: int) -> dict[str, Path]:
    """`count` colour images of 32 px: a blocky pattern for each class, under blocky noise."""
    random, labels = np.random.default_rng(0), np.arange(count) % CLASSES
    blocks = random.normal(128, 6, (CLASSES, 8, 8, 3))[labels] + random.normal(0, 45, (count, 8, 8, 3))
    images = blocks.clip(0, 255).astype(np.uint8).repeat(4, 1).repeat(4, 2)
    files = [_png(image) for image in images]
    for name in (*(f"folders/{c}" for c in range(CLASSES)), "idx", "cifar"):
        (folder / name).mkdir(parents=True)
    for number, (label, file) in enumerate(zip(labels, files, strict=True)):
        (folder / f"folders/{label}/{number}.png").write_bytes(file)
    for kind in ("zip", "tar"):
        shutil.make_archive(str(folder / "data"), kind, folder / "folders")
    np.savez(folder / "data.npz", images=images, labels=labels)
    table = {"image": [{"bytes": file, "path": None} for file in files], "label": labels}
    parquet.write_table(pa.table(table), folder / "data.parquet")
    lines = (f"folders/{label}/{number}.png,{label}\n" for number, label in enumerate(labels))
    (folder / "names.csv").write_text("file,label\n" + "".join(lines))
    np.savetxt(folder / "pixels.csv", np.column_stack([labels, images[..., 0].reshape(count, -1)]), "%d", ",")
    for name, array in (("images-idx4", images), ("labels-idx1", labels.astype(np.uint8))):
        (folder / f"idx/train-{name}-ubyte").write_bytes(idx_header(array.shape) + array.tobytes())
    records = np.column_stack([labels.astype(np.uint8), images.transpose(0, 3, 1, 2).reshape(count, -1)])
    for number, batch in enumerate(np.array_split(records, 5), 1):
        batch.tofile(folder / f"cifar/data_batch_{number}.bin")
    records[:100].tofile(folder / "cifar/test_batch.bin")
    (folder / "cifar/batches.meta.txt").write_text("\n".join(map(str, range(CLASSES))))
    names = ("folders", "data.zip", "data.tar", "names.csv", "pixels.csv", "data.parquet", "data.npz", "idx", "cifar")
    return {name: folder / name for name in names}
