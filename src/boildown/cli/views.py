"""Results as people read them."""

from typing import Any

from boildown.cli.text import say, table
from boildown.core.findings import attack_tables
from boildown.core.guarantee import REAL_IMAGES, in_words
from boildown.core.progress import clock
from boildown.core.verdict import figure_table

Result = dict[str, Any]


def distilled(result: Result) -> None:
    effort = f"{result['steps']:,} steps and {result['seconds']:.1f} s"
    say(f"{result['examples']:,} images in {result['path']}, after {effort}.")
    say(f"Picture: {result['grid']}")
    if result["real"]:
        say(REAL_IMAGES)
    if result["privacy"]:
        say(in_words(result["privacy"]))
        _cost(result["spent"])
        if result["check"]:
            say("The scores below come from the data without noise, so keep them to yourself.")
    if check := result["check"]:
        table(*figure_table(check["figures"], check["judged_by"], check["selector"]))
        say(check["verdict"])
        if "kernel" in check:
            say(f"By the kernel that it was fitted to, the set's accuracy is {check['kernel']:.1%}.")
        training = f"{'a shortened' if check['shortened'] else 'the'} {check['protocol']} protocol"
        if check["protocol"] != "pretrained":
            training += f", {'with' if check['mirrored'] else 'without'} mirroring"
        say(
            f"That is under {training}, on {check['test_images']:,} test images. Each draw is a random subset. "
            "For more, use evaluate."
        )


def _cost(spent: Result) -> None:
    now = f"This run spent epsilon {spent['epsilon']:g}." if spent["epsilon"] else "This run spent nothing more."
    total = spent["total"] and f" All releases of this data add up to epsilon {spent['total']['epsilon']:g}."
    say(now + (total or ""))


def pruned(result: Result) -> None:
    say(f"{result['examples']:,} images in {result['path']}, after {result['seconds']:.1f} s.")
    say(REAL_IMAGES)
    say(result["verdict"])


def predicted(result: Result) -> None:
    size = f"{result['shape'][2]}x{result['shape'][1]}"
    say(f"The set would be made with {result['method']} for the {result['protocol']} protocol, at {size} px.")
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
    entries, overall = result["results"], result["overall"]
    rows = [(entry["network"], *_score(entry)) for entry in entries]
    if len(overall["networks"]) == len(entries) > 1:
        rows.append(("(mean)", *_score(overall)))
    table(("Network", "Accuracy", "Balanced"), rows)
    for entry in entries:
        if entry["kept"] is not None and "verdict" not in result:
            share = f"{entry['kept']:.1%} of the {entry['full']['mean']:.1%}"
            say(f"With {entry['network']} it keeps {share} that all the data gives.")
        if entry["hard_label_recovery"] is not None:
            say(f"Hard-label recovery with {entry['network']}: {100 * entry['hard_label_recovery']:.1f} points.")
    first = entries[0]
    worst = sorted(overall["per_class"].items(), key=lambda item: item[1])[:3]
    say(f"Weakest classes: {', '.join(f'{name} {share:.1%}' for name, share in worst)}.")
    say(f"Protocol {first['protocol']}; runs: {first['runs']}; test images: {result['test_images']:,}.")
    say(_training(first))
    if "verdict" in result:
        _figures(result)
        say(result["verdict"])


def _training(entry: Result) -> str:
    recipe = entry["recipe"]
    if recipe["optimiser"] == "lbfgs":
        return f"Training: logistic regression with a penalty of {recipe['weight_decay']:g}."
    descent = f"{entry['updates']:,} updates of {recipe['optimiser']} at {recipe['lr']:.4g}, batch {recipe['batch']}"
    varied = f"augmentation {recipe['augment']}, {'with' if recipe['flip'] else 'without'} mirroring"
    return f"Training: {descent}; loss {recipe['loss']}; {varied}; whitening {entry['whitening']}."


def _figures(evaluation: Result) -> None:
    table(*figure_table(evaluation["figures"], evaluation["judged_by"], evaluation["overall"]["selector"]["name"]))


def compared(result: Result) -> None:
    measure, rows = result.get("judged_by", "mean"), []
    for row in (*result["results"], *result["picks"]):
        ours, random = row[measure], row["random"][measure]
        scores = (
            _score(row)[0] if measure == "mean" else f"{ours:.1%}",
            f"{random:.1%}",
            f"{100 * (ours - random):+.1f}",
        )
        beaten = f"{row['beaten']} of {row['random']['runs']}" if "beaten" in row else ""
        size = row["ipc"] or f"{row['bytes']:,}"
        seconds = f"{row['seconds']:.0f}" if "seconds" in row else ""
        rows.append((row["method"], row["form"], size, *scores, beaten, seconds))
    header = "Method", "Form", "ipc" if result["ipc"] else "Bytes", "Accuracy" if measure == "mean" else "Balanced"
    table((*header, "Random", "Gain", "Beaten", "Seconds"), rows, numbers_from=2)
    if full := result["full"]:
        say(f"All the data gives {full['mean']:.1%} with the first network.")
        if full["mean"] and "first" in (best := result["results"][0]):
            say(f"With that network, the best set keeps {best['first'] / full['mean']:.1%} of it.")
    if result["privacy"]:
        say(f"All the sets come from one release, and have this guarantee together. {in_words(result['privacy'])}")
        _cost(result["spent"])
        say("The scores and the page come from the data without noise. Choosing a set by them is not covered.")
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
    if "figures" in result:
        _figures(result)
    say(result["verdict"])
    say(f"Wrote {result['path']}.")


def exported(result: Result) -> None:
    say(f"Wrote {result['examples']:,} images to {result['path']}.")
    if "card" in result:
        say(f"Dataset card: {result['card']}")
    say(f"Dropped: {'; '.join(result['dropped'])}." if result["dropped"] else "No pixel or label was changed.")


def saved(result: Result) -> None:
    say(f"Wrote {result['examples']:,} images in {len(result['classes']):,} classes to {result['path']}.")
    if result["real"]:
        say(REAL_IMAGES)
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
