"""What `inspect` found, as people read it."""

from collections.abc import Sequence
from typing import Any

from boildown.cli.text import say, table
from boildown.core.guarantee import REAL_IMAGES, in_words

_MOST_ROWS = 50


def _shape(shape: Sequence[int]) -> str:
    return f"{shape[2]}x{shape[1]} {'colour' if shape[0] == 3 else 'grey'}"


def _splitting(result: dict[str, Any]) -> None:
    if result["held_out"]:
        say("The source has no test split, so one was held out.")
    for split, groups in result["groups"].items():
        sizes = f", with {groups['images']:,} images; the largest has {groups['largest']:,}" if groups["count"] else ""
        say(f"Look-alike or named groups in {split}: {groups['count']:,}{sizes}.")
    if result["overlap"]:
        say(f"Test images that share a group with a training image: {result['overlap']:,}.")


def inspected(result: dict[str, Any]) -> None:
    classes = result["classes"]
    if result["kind"] == "set":
        say(f"A set of {result['examples']:,} {_shape(result['shape'])} images in {len(classes):,} classes.")
        say(f"Stored as {result['form']}: {result['stored_values']:,} values, {result['bytes']:,} bytes.")
        made = (
            f"{key} {result[key]}" for key in ("method", "preset", "protocol", "ipc", "steps", "seed") if key in result
        )
        labels = "soft" if result["soft_labels"] else "learned" if result["learned_labels"] else "hard"
        say(f"Made with {', '.join(made)}. Labels are {labels}.")
        unprotected = REAL_IMAGES if result["real"] else "It carries no guarantee of privacy."
        say(in_words(result["privacy"]) if result["privacy"] else unprotected)
        columns = {"images": result["per_class"]}
    else:
        say(f"Read as {result['kind']}: {_shape(result['shape'])} images in {len(classes):,} classes.")
        say(f"Stored in the cache: {result['cached_bytes']:,} bytes.")
        if result["resized_from"]:
            say(f"Resized from {result['resized_from']}.")
        say(f"By default, distill makes a set for the {result['protocol']} protocol, at ipc {result['ipc']}.")
        for note in result["notes"]:
            say(note)
        _splitting(result)
        columns = result["splits"]
    rows = [(name, *(f"{counts[name]:,}" for counts in columns.values())) for name in classes[:_MOST_ROWS]]
    if len(classes) > _MOST_ROWS:
        rows.append((f"({len(classes) - _MOST_ROWS:,} more: see --json)",))
    table(("Class", *columns), [*rows, ("(all)", *(f"{sum(counts.values()):,}" for counts in columns.values()))])
    if "held_out_files" in result:
        say("Held out:")
        for name in result["held_out_files"]:
            say(name)
