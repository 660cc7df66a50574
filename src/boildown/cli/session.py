"""What surrounds every command: progress and logs on stderr, the result on stdout, and the exit code."""

import json
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import typer

from boildown.core.display import Display, as_command
from boildown.core.errors import InputError, is_out_of_memory
from boildown.core.world import launched, together

_OUT_OF_MEMORY = (
    "Out of memory. Close other programs, or ask for less: a lower --ipc or --size, a smaller --network, "
    "or a lower setting max_examples."
)


def perform[Result: Mapping[str, Any]](
    work: Callable[[], Result], show: Callable[[Any], None], as_json: bool, shared: bool = False
) -> Result:
    """Run a command's work, and print its result or its one error message.

    Under torchrun only the first process prints, and unless the work is `shared` only that one does it.
    """
    if not (leads := launched().leads) and not shared:
        raise typer.Exit
    display, before = Display(silent=not leads), signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with as_command(), display.showing(), together() if shared else nullcontext():
            result = work()
    except (InputError, OSError) as error:
        display.console.quiet = False  # The first process may not have met this error.
        display.say(f"Error: {error}", "red")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        display.console.quiet = False
        display.say(f"Error: {_OUT_OF_MEMORY}", "red")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    finally:
        signal.signal(signal.SIGTERM, before)
    if leads and as_json:
        sys.stdout.write(json.dumps(result, allow_nan=False) + "\n")
    elif leads:
        show(result)
    return result
