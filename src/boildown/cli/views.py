"""Results as people read them."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from boildown.cli.session import clock, plain_console, printable
from boildown.core.findings import attack_tables

Result = dict[str, Any]
_MOST_ROWS = 50


def _say(text: str) -> None:
    plain_console().print(printable(text), soft_wrap=True)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers_from: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for i, title in enumerate(header):
        table.add_column(title, justify="right" if i >= numbers_from else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    plain_console().print(table)


def _shape(shape: Sequence[int]) -> str:
    return f"{shape[2]}x{shape[1]} {'colour' if shape[0] == 3 else 'grey'}"


def distilled(result: Result) -> None:
    effort = f"{result['steps']:,} steps and {result['seconds']:.1f} s"
    _say(f"{result['examples']:,} images in {result['path']}, after {effort}.")
    _say(f"Picture: {result['grid']}")
    if check := result["check"]:
        rows = [
            ("this set", f"{check['accuracy']:.1%}", f"{check['balanced']:.1%}"),
            ("a random subset", f"{check['random']:.1%}", f"{check['random_balanced']:.1%}"),
        ]
        rows += [("this set, by its kernel", f"{check['kernel']:.1%}", "")] if "kernel" in check else []
        _table(("Trained on", "Accuracy", "Balanced"), rows)
        _say(check["verdict"])
        scope = f"one {check['protocol']} network each, on {check['test_images']:,} test images"
        _say(f"That is {scope}. For more, use evaluate.")


def predicted(result: Result) -> None:
    _say(f"{result['examples']:,} images would take {result['steps']:,} steps and about {clock(result['seconds'])}.")
    _say(f"Memory: about {result['memory_bytes'] / 1e9:.1f} GB.")
    disk, file = result["disk_bytes"] / 1e6, result["file_bytes"] / 1e6
    _say(f"Disk: up to {disk:,.1f} MB while it runs, and {file:,.2f} MB for the set.")
    _say("This was a dry run, and no set was written.")


def _score(score: Result | None) -> tuple[str, str]:
    if score is None:
        return "", ""
    spread = f" ± {100 * score['std']:.1f}" if score["runs"] > 1 else ""
    return f"{score['mean']:.1%}{spread}", f"{score['balanced']:.1%}"


def evaluated(result: Result) -> None:
    entries = result["results"]
    rows = [(entry["network"], *_score(entry), *_score(entry["random"])) for entry in entries]
    _table(("Network", "Accuracy", "Balanced", "Random subset", "Balanced"), rows)
    for entry in entries:
        if entry["full"]:
            gaps = f"hard-label recovery {100 * entry['hard_label_recovery']:.1f} points"
            _say(f"{entry['network']} on all the data: {entry['full']['mean']:.1%}; {gaps}.")
    first = entries[0]
    worst = sorted(first["per_class"].items(), key=lambda item: item[1])[:3]
    _say(f"Weakest classes: {', '.join(f'{name} {share:.1%}' for name, share in worst)}.")
    _say(f"Protocol {first['protocol']}; runs: {first['runs']}; test images: {result['test_images']:,}.")


def compared(result: Result) -> None:
    rows = [
        (row["method"], row["form"], *_score(row), _score(row["random"])[0], f"{row['seconds']:.0f}")
        for row in result["results"]
    ]
    _table(("Method", "Form", "Accuracy", "Balanced", "Random subset", "Seconds"), rows, numbers_from=2)
    for cell in result["cells"]:
        if cell["error"]:
            _say(f"{cell['name']} failed: {cell['error']}")
    reported(result)


def continued(result: Result) -> None:
    def cell(score: Result) -> str:
        return f"{score['accuracy']:.1%}" + (f" ± {100 * score['std']:.1f}" if len(result["orders"]) > 1 else "")

    rows = [(s["classes"], cell(s), cell(s["random"]), cell(s["herding"]), _dots(s)) for s in result["stages"]]
    _table(("Classes", f"{result['method']} (*)", "random (r)", "herding (h)", "0 to 100%"), rows)
    _say(result["verdict"])
    _say(f"Wrote {result['path']}." if result["path"] else "For a page with the plot, pass -o x.html.")


def _dots(stage: Result) -> str:
    line = ["."] * 26
    for mark, score in (("r", stage["random"]), ("h", stage["herding"]), ("*", stage)):
        line[round(25 * score["accuracy"])] = mark
    return "".join(line)


def audited(result: Result) -> None:
    for title, header, rows in attack_tables(result):
        _say(title)
        _table(header, rows)
    _say(f"Brackets are 95% intervals, and * beats chance. The network scores {result['accuracy']:.1%}.")
    _say(result["verdict"])
    if result["path"]:
        _say(f"Wrote {result['path']}. It shows real images, so do not share it.")
    else:
        _say("To see each image beside its nearest member, pass -o x.html.")


def reported(result: Result) -> None:
    _say(result["verdict"])
    _say(f"Wrote {result['path']}.")


def inspected(result: Result) -> None:
    classes = result["classes"]
    if result["kind"] == "set":
        _say(f"A set of {result['examples']:,} {_shape(result['shape'])} images in {len(classes):,} classes.")
        _say(f"Stored as {result['form']}: {result['stored_values']:,} values, {result['bytes']:,} bytes.")
        made = (f"{key} {result[key]}" for key in ("method", "preset", "ipc", "steps", "seed") if key in result)
        _say(f"Made with {', '.join(made)}. Labels are {'learned' if result['learned_labels'] else 'fixed'}.")
        columns = {"images": result["per_class"]}
    else:
        _say(f"Read as {result['kind']}: {_shape(result['shape'])} images in {len(classes):,} classes.")
        _say(f"Stored in the cache: {result['cached_bytes']:,} bytes.")
        for reason, count in result["skipped_by_reason"].items():
            _say(f"Skipped {reason}: {count:,}.")
        if result["held_out"]:
            _say("The source has no test split, so one was held out.")
        columns = result["splits"]
    rows = [(name, *(f"{counts[name]:,}" for counts in columns.values())) for name in classes[:_MOST_ROWS]]
    if len(classes) > _MOST_ROWS:
        rows.append((f"({len(classes) - _MOST_ROWS:,} more: see --json)",))
    _table(("Class", *columns), [*rows, ("(all)", *(f"{sum(counts.values()):,}" for counts in columns.values()))])


def exported(result: Result) -> None:
    _say(f"Wrote {result['examples']:,} images to {result['path']}.")
    if "card" in result:
        _say(f"Dataset card: {result['card']}")
    _say(f"Dropped: {'; '.join(result['dropped'])}.")


def saved(result: Result) -> None:
    _say(f"Wrote {result['examples']:,} images in {len(result['classes']):,} classes to {result['path']}.")
