"""Results as people read them."""

from typing import Any

from boildown.cli.text import say, table
from boildown.core.findings import attack_tables
from boildown.core.guarantee import in_words
from boildown.core.progress import clock

Result = dict[str, Any]


def distilled(result: Result) -> None:
    effort = f"{result['steps']:,} steps and {result['seconds']:.1f} s"
    say(f"{result['examples']:,} images in {result['path']}, after {effort}.")
    say(f"Picture: {result['grid']}")
    if result["privacy"]:
        say(in_words(result["privacy"]))
        if result["check"]:
            say("The scores below come from the data without noise, so keep them to yourself.")
    if check := result["check"]:
        rows = [
            ("this set", f"{check['accuracy']:.1%}", f"{check['balanced']:.1%}"),
            ("a random subset", f"{check['random']:.1%}", f"{check['random_balanced']:.1%}"),
        ]
        alone = f", {check['selector_networks'][0]} alone" * (check["selector_networks"] != check["networks"])
        scores = f"{check['selector_accuracy']:.1%}", f"{check['selector_balanced']:.1%}"
        picks = f"picks of {check['selector']}{alone}", *scores
        rows += [picks, *([("this set, by its kernel", f"{check['kernel']:.1%}", "")] if "kernel" in check else [])]
        table(("Trained on", "Accuracy", "Balanced"), rows)
        say(check["verdict"])
        networks = ("the mean of " if len(check["networks"]) > 1 else "") + ", ".join(check["networks"])
        training = f"{'a shortened' if check['shortened'] else 'the'} {check['protocol']} protocol"
        if check["protocol"] != "pretrained":
            training += f", {'with' if check['mirrored'] else 'without'} mirroring"
        say(f"That is {networks} under {training}, on {check['test_images']:,} test images. For more, use evaluate.")


def predicted(result: Result) -> None:
    say(f"{result['examples']:,} images would take {result['steps']:,} steps and about {clock(result['seconds'])}.")
    say(f"Memory: about {result['memory_bytes'] / 1e9:.1f} GB.")
    disk, file = result["disk_bytes"] / 1e6, result["file_bytes"] / 1e3
    say(f"Disk: up to {disk:,.1f} MB while it runs, and {file:,.0f} kB for the set.")
    say("This was a dry run, and no set was written.")


def _score(score: Result | None) -> tuple[str, str]:
    if score is None:
        return "", ""
    spread = f" ± {100 * score['std']:.1f}" if score["runs"] > 1 else ""
    return f"{score['mean']:.1%}{spread}", f"{score['balanced']:.1%}"


def evaluated(result: Result) -> None:
    entries = result["results"]
    rows = [(entry["network"], *_score(entry), *_score(entry["random"])) for entry in entries]
    overall = result["overall"]
    rows += [("(mean)", *_score(overall), *_score(overall.get("random")))] if len(entries) > 1 else []
    table(("Network", "Accuracy", "Balanced", "Random subset", "Balanced"), rows)
    for entry in entries:
        if entry["full"]:
            gaps = f"hard-label recovery {100 * entry['hard_label_recovery']:.1f} points"
            say(f"{entry['network']} on all the data: {entry['full']['mean']:.1%}; {gaps}.")
    first = entries[0]
    worst = sorted(overall["per_class"].items(), key=lambda item: item[1])[:3]
    say(f"Weakest classes: {', '.join(f'{name} {share:.1%}' for name, share in worst)}.")
    say(f"Protocol {first['protocol']}; runs: {first['runs']}; test images: {result['test_images']:,}.")
    if "verdict" in result:
        say(f"Real images picked by {overall['selector']['name']}: {overall['selector']['mean']:.1%}.")
        say(result["verdict"])


def compared(result: Result) -> None:
    rows = [
        (
            row["method"],
            row["form"],
            row["ipc"] or f"{row['bytes']:,}",
            *_score(row),
            _score(row["random"])[0],
            f"{row['seconds']:.0f}",
        )
        for row in result["results"]
    ]
    table(
        ("Method", "Form", "ipc" if result["ipc"] else "Bytes", "Accuracy", "Balanced", "Random subset", "Seconds"),
        rows,
        numbers_from=2,
    )
    if result["full"]:
        say(f"All the data gives {result['full']['mean']:.1%}.")
    for cell in result["cells"]:
        if cell["error"]:
            say(f"{cell['name']} failed: {cell['error']}")
    reported(result)


def continued(result: Result) -> None:
    def cell(score: Result) -> str:
        return f"{score['accuracy']:.1%}" + (f" ± {100 * score['std']:.1f}" if len(result["orders"]) > 1 else "")

    rows = [(s["classes"], cell(s), cell(s["random"]), cell(s["herding"]), _dots(s)) for s in result["stages"]]
    table(("Classes", f"{result['method']} (*)", "random (r)", "herding (h)", "0 to 100%"), rows)
    say(result["verdict"])
    say(f"Wrote {result['path']}." if result["path"] else "For a page with the plot, pass -o x.html.")


def _dots(stage: Result) -> str:
    line = ["."] * 21
    for mark, score in (("r", stage["random"]), ("h", stage["herding"]), ("*", stage)):
        line[round(20 * score["accuracy"])] = mark
    return "".join(line)


def audited(result: Result) -> None:
    for title, header, rows in attack_tables(result):
        say(title)
        table(header, rows)
    say("Brackets are 95% intervals. The references never saw the members, and * marks an attack that beats them.")
    say(f"The network scores {result['accuracy']:.1%}.")
    say(result["verdict"])
    say(result["advice"])
    if result["path"]:
        say(f"Wrote {result['path']}. It shows real images, so do not share it.")
    else:
        say("To see each image beside its nearest member, pass -o x.html.")


def reported(result: Result) -> None:
    say(result["verdict"])
    say(f"Wrote {result['path']}.")


def exported(result: Result) -> None:
    say(f"Wrote {result['examples']:,} images to {result['path']}.")
    if "card" in result:
        say(f"Dataset card: {result['card']}")
    say(f"Dropped: {'; '.join(result['dropped'])}." if result["dropped"] else "No pixel or label was changed.")


def saved(result: Result) -> None:
    say(f"Wrote {result['examples']:,} images in {len(result['classes']):,} classes to {result['path']}.")
    if result["privacy"]:
        say(in_words(result["privacy"]))


def classified(result: Result) -> None:
    if result["path"]:
        say(f"Wrote {len(result['predictions']):,} answers to {result['path']}.")
        return
    for row in result["predictions"]:
        say(f"{row['file']}: {row['class']} ({row['probability']:.0%})")


def listed(result: Result) -> None:
    for kind, choices in result.items():
        if kind == "settings":
            rows = [(one["name"], one["default"], setting_help(one)) for one in choices]
            table(("Setting", "Default", ""), rows, numbers_from=3)
            say("Defaults follow the data and the protocol. These are for ten colour classes of 32 px.")
        else:
            table((kind.capitalize(), ""), [(one["name"], one["help"]) for one in choices], numbers_from=2)


def setting_help(setting: Result) -> str:
    return setting["help"] + (f" One of {', '.join(setting['values'])}." if "values" in setting else "")
