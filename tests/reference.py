"""Write docs/reference.md from the code: `python tests/reference.py`."""

from pathlib import Path

import typer

import boildown
from boildown.cli.main import app
from boildown.cli.views import setting_help
from boildown.forms import FORMS
from boildown.methods import METHODS

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"


def table(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)) if rows else ""


def shown(default):
    return "" if default is None else f"`{str(default).lower() if isinstance(default, bool) else default}`"


def command(name, found):
    arguments, options = ([p for p in found.params if p.param_type_name == kind] for kind in ("argument", "option"))
    rows = [(f"`{one.metavar}`".replace("|", "\\|"), "", one.help) for one in arguments]
    rows += [
        (", ".join(f"`{word}`" for word in one.opts + one.secondary_opts), shown(one.default), one.help)
        for one in options
    ]
    return f"### {name}\n\n{found.help}\n\n{table(('Argument', 'Default', 'Meaning'), rows)}"


def settings(**choice):
    return {one["name"]: one for one in boildown.choices("settings", **choice)["settings"]}


def page():
    parts = ["# Reference", "`python tests/reference.py` writes this page from the code.", "## Commands"]
    parts += [command(name, found) for name, found in typer.main.get_command(app).commands.items()]
    for kind, choices in boildown.choices().items():
        parts += [
            f"## {kind.capitalize()}",
            table(("Name", "Meaning"), [(f"`{c['name']}`", c["help"]) for c in choices]),
        ]
    by_method, by_form = (
        {name: settings(method=name) for name in METHODS},
        {name: settings(form=name) for name in FORMS},
    )
    shared = set.intersection(*map(set, by_method.values())) & set.intersection(*map(set, by_form.values()))
    of_forms = set.union(*map(set, by_form.values())) - set.intersection(*map(set, by_form.values()))
    groups = {"For every method but paint": [one for name, one in by_method["frepo"].items() if name in shared]}
    groups |= {
        f"Method {k}": [one for name, one in own.items() if name not in shared | of_forms]
        for k, own in by_method.items()
    }
    groups |= {"Method paint": list(settings(method="paint").values())}
    groups |= {"For a selector": list(settings(method="herding").values())}
    groups |= {f"Form {k}": [one for name, one in own.items() if name in of_forms] for k, own in by_form.items()}
    parts += [
        "## Settings",
        "Pass these as `--set KEY=VALUE`. Defaults follow the data and the protocol. These are for ten",
    ]
    parts[-1] += "\ncolour classes of 32 px, and those that methods share are FRePo's."
    for title, own in groups.items():
        rows = [(f"`{one['name']}`", shown(one["default"]), setting_help(one)) for one in own]
        parts += [f"### {title}", table(("Setting", "Default", "Meaning"), rows)] if rows else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
