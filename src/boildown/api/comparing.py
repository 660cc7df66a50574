"""`compare`."""

import json
import logging
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from typing import Any

from boildown.api import results
from boildown.api.distilling import distill
from boildown.api.evaluating import evaluate
from boildown.api.options import DEFAULT_IPC, parse_budget, parse_time
from boildown.api.protocols import protocol_name
from boildown.api.reading import load, read_for
from boildown.core.display import public
from boildown.core.errors import InputError, choose, require_whole
from boildown.core.files import PathLike, claim_output, write_text
from boildown.core.guarantee import USUAL_DELTA, parse_guarantee
from boildown.core.world import World
from boildown.data.options import ClassesOption, described
lazy from boildown.api.planning import default_maker, maker_for
lazy from boildown.core.contracts import Method
lazy from boildown.core.hardware import Hardware
lazy from boildown.core.protocol import FINETUNE, PROTOCOLS, is_backbone
lazy from boildown.core.task import NetworkFactory
lazy from boildown.data.dataset import Data
lazy from boildown.data.sizes import SizeOption
lazy from boildown.data.units import held_out_by_unit, without_lookalikes
lazy from boildown.engine.checkpoint import sole_writer
lazy from boildown.engine.plan import Choices
lazy from boildown.evaluation.scores import judge_runs
lazy from boildown.forms import FORMS
lazy from boildown.inits import REAL_STARTS
lazy from boildown.networks.catalogue import resolve_network
lazy from boildown.pages import charts, reports, tables
lazy from boildown.privacy import ledger
lazy from boildown.privacy.released import Released

log = logging.getLogger(__name__)
_DEFAULT_SECONDS = 60.0
_RELEASE = "noisy.release"


@public
def compare(
    data: Any,
    output: PathLike,
    *,
    method: str | type[Method] | Sequence[str | type[Method]] | None = None,
    form: str | Sequence[str] | None = None,
    seed: int | Sequence[int] | None = None,
    ipc: int | Sequence[int] | None = None,
    bytes: int | str | Sequence[int | str] | None = None,
    epsilon: float | None = None,
    delta: float = USUAL_DELTA,
    time: float | str | None = None,
    steps: int | None = None,
    preset: str = "fast",
    protocol: str | None = None,
    network: str | NetworkFactory | None = None,
    runs: int = 3,
    size: SizeOption = None,
    test: Any = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    classes: ClassesOption = None,
    device: str = "auto",
) -> results.Comparison:
    """Distil and score every method, form, size and seed at equal time, under one protocol.

    Sets are made for that protocol too. By default it is the one that all the methods default to, or else `plain`.
    The folder `output` gets each set, `table.csv`, `table.json` and `report.html`. Finished cells are not run
    again and stay in the table, and one that fails does not stop the rest. Each cell gets a minute, unless `time` or
    `steps` is given. With several `ipc` or `bytes`, the page plots accuracy against size, under that of all the data.

    Args:
        epsilon: Make every set from one private release, which the folder keeps. So this is spent once.
        protocol: With `finetune`, the sets are made for `pretrained`.
        network: What each set is made for and scored on, in place of the protocol's own.
    """
    data = described(data, label_column, group_column, split_column, classes)

    if time is not None and steps is not None:
        raise InputError("--time and --steps both set the length of a cell. Give one of them.")
    budgets = [parse_budget(count, size) for count in _several(ipc, None) for size in _several(bytes, None)]
    unit, sizes = "bytes" if budgets[0][1] else "ipc", sorted({size or count or DEFAULT_IPC for count, size in budgets})
    shared: dict[str, Any] = {
        "time": parse_time(time) or (_DEFAULT_SECONDS if steps is None else None),
        "steps": None if steps is None else require_whole("steps", steps, 0),
        "preset": choose("preset", preset, {name: name for name in ("fast", "paper")}),
    }
    tuned, network_name = protocol == FINETUNE, None if network is None else resolve_network(network)[0]
    scoring = {"runs": require_whole("runs", runs, 1), "network": network, "protocol": FINETUNE if tuned else None}
    world = Hardware.detect(device).world
    given = _several(method, None)
    if (guarantee := parse_guarantee(epsilon, delta)) and (real := [str(one) for one in given if _selects(one)]):
        raise InputError(f"{real[0]} picks real images, which cannot be private. Leave it or --epsilon out.")
    implied = {maker_for(one).authors_protocol(preset) or "plain" for one in given if not _selects(one)}
    named = protocol and choose("protocol", "pretrained" if tuned else protocol, {name: name for name in PROTOCOLS})
    authors = implied.pop() if len(implied) == 1 else None
    made_for = protocol_name(False, named, is_backbone(network_name) if network_name else None, authors=authors)
    methods = {None if one is None else maker_for(one).name: one for one in given}
    forms = [choose("form", name, {known: known for known in FORMS}) for name in _several(form, "pixels")]
    seeds = [require_whole("seed", number, 0) for number in _several(seed, 0)]
    source = read_for(made_for, data, size, test)
    terms = {"ipc": None, unit: sizes if len(sizes) > 1 else sizes[0]} | shared
    terms |= {"protocol": protocol or made_for, "network": network_name, "runs": scoring["runs"]}
    folder = world.lead(lambda: _claim(Path(output).expanduser(), terms | {"guarantee": guarantee}, source))
    shared |= {**guarantee, "release": folder / _RELEASE} if guarantee else {}
    paid = (folder / _RELEASE).exists()
    with ExitStack() as stack:
        world.lead(lambda: stack.enter_context(sole_writer(folder / "table.json")))
        cells = world.lead(lambda: _earlier(folder))
        for (known, chosen), stored_as, budget, number in product(methods.items(), forms, sizes, seeds):
            choices = Choices(form=stored_as, preset=preset, private=bool(guarantee))
            name = known or default_maker(made_for, budget if unit == "ipc" else None, choices).name
            stored_as = "pixels" if _selects(chosen) else stored_as  # A selector has no form.
            key = re.sub(
                r"[^-\w]", "_", f"{name}-{stored_as}{f'-{unit}{budget}' if len(sizes) > 1 else ''}-seed{number}"
            )
            cell = {
                "name": key,
                "method": name,
                "form": stored_as,
                "seed": number,
                "ipc": None,
                "bytes": None,
                unit: budget,
            }
            making = shared | {
                unit: budget,
                "method": chosen,
                "protocol": made_for,
                "network": network,
                "device": device,
            }
            if _selects(chosen):
                making |= {"steps": None, "preset": "fast", "time": shared["time"] if name == "grow" else None}
            cells[key] = _run_cell(cell, folder, source, making, scoring)
        # One size is a race between methods, which needs no ceiling.
        full = _ceiling(folder, list(cells.values()), source, scoring, device) if len(sizes) > 1 else None
        done = [{"ipc": None, "bytes": None, unit: sizes[0]} | cell for cell in cells.values()]
        terms |= {"full": full} | world.lead(lambda: _cost(folder / _RELEASE, paid, source))
        scored_on = Data(without_lookalikes(held_out_by_unit(source.corpus))) if guarantee else source
        return results.shown(results.Comparison, world.lead(lambda: _publish(folder, done, terms, scored_on)))


def _cost(release: Path, paid_before: bool, source: Data) -> dict[str, Any]:
    if not release.exists():
        return {"privacy": None, "spent": None}
    privacy, total = Released.load(release).privacy, ledger.total(source.train.part, None)
    return {"privacy": privacy, "spent": {"epsilon": 0.0 if paid_before else privacy["epsilon"], "total": total}}


def _selects(method: object) -> bool:
    return method in REAL_STARTS


def _several(given: Any, default: Any) -> list[Any]:
    return [default] if given is None else [given] if isinstance(given, str | int | type) else list(given) or [default]


def _claim(folder: Path, terms: dict[str, Any], source: Data) -> Path:
    """A folder holds one comparison. Cells made on other terms would not be comparable."""
    terms = terms | {"data": [source.train.fingerprint, source.test.fingerprint, source.classes]}
    path = folder / "terms.json"
    if not path.exists():
        write_text(claim_output(folder, overwrite=False) / path.name, json.dumps(terms))
    before: dict[str, Any] = {}
    with suppress(ValueError):
        before = json.loads(path.read_text())
    if changed := [key for key in terms if before.get(key) != terms[key]]:
        raise InputError(f"{folder} holds a comparison that differs in {', '.join(changed)}. Name a new folder.")
    return folder


def _run_cell(
    cell: dict[str, Any], folder: Path, source: Data, making: dict[str, Any], scoring: dict[str, Any]
) -> dict[str, Any]:
    record, path = folder / f"{cell['name']}.json", folder / f"{cell['name']}.safetensors"
    world = World.current()
    cell = world.lead(lambda: cell | _recorded(record) if path.exists() else cell)
    if "repeats" in cell:
        return cell
    log.info("Cell %s.", cell["name"])
    try:
        if "seconds" not in cell:
            made = distill(source, path, form=cell["form"], seed=cell["seed"], check=False, overwrite=True, **making)
            cell |= {key: made.summary[key] for key in ("seconds", "steps", "examples", "stored_values")}
            world.lead(lambda: write_text(record, json.dumps(cell)))
        found = evaluate(path, source, seed=cell["seed"], device=making["device"], **scoring)
    except Exception as error:  # Whatever a cell does, the others still run.
        log.warning("Cell %s failed: %s", cell["name"], error)
        return cell | {"error": str(error) or type(error).__name__}
    cell |= {"score": found["overall"], "repeats": [result["random"] for result in found["results"]], "error": None}
    world.lead(lambda: write_text(record, json.dumps(cell)))
    return cell


def _ceiling(
    folder: Path, cells: list[dict[str, Any]], source: Data, scoring: dict[str, Any], device: str
) -> results.Ceiling | None:
    """The first network, trained on all the data."""
    for cell in cells:
        if not cell["error"]:
            options: dict[str, Any] = scoring | {"runs": 1, "baseline": False, "full_epochs": None, "device": device}
            options["network"] = scoring["network"] or cell["score"]["networks"][0]
            return evaluate(folder / f"{cell['name']}.safetensors", source, **options)["results"][0]["full"]
    return None


def _recorded(record: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return json.loads(record.read_text())
    return {}


def _earlier(folder: Path) -> dict[str, dict[str, Any]]:
    """The cells of earlier calls: the table's, and those that a call finished before it was stopped."""
    listed = {cell["name"]: cell for cell in _recorded(folder / "table.json").get("cells", [])}
    records = {path.stem: _recorded(path.with_suffix(".json")) for path in sorted(folder.glob("*.safetensors"))}
    scored = {name: cell for name, cell in records.items() if "repeats" in cell and cell["name"] == name}
    return {name: cell for name, cell in (listed | scored).items() if cell["error"] or name in scored}


def _publish(folder: Path, cells: list[dict[str, Any]], terms: dict[str, Any], source: Data) -> dict[str, Any]:
    rows = tables.ranked_rows(cells)
    judged = {"outcome": "unclear", "verdict": "Every cell failed."}
    if rows:
        best = rows[0]
        repeats = next(cell["repeats"] for cell in cells if cell["name"] == best["cell"])
        size = f" at ipc {best['ipc']}" if best["ipc"] else f" in {best['bytes']:,} bytes"
        subject = f"The best, {best['method']} as {best['form']}{size if terms['full'] else ''},"
        judged = judge_runs(best, best["random"], repeats, source.test, subject)
    result = {"path": str(folder), **judged, **terms, "test_images": len(source.test)}
    picks = tables.picks_rows(rows, cells)
    result |= {"results": rows, "picks": picks, "cells": cells}
    grids = {row["cell"]: charts.data_url(load(folder / f"{row['cell']}.safetensors").grid()) for row in rows}
    write_text(folder / "table.json", json.dumps(result, indent=1))
    write_text(folder / "table.csv", tables.as_csv(cells, picks, source.classes), "utf-8-sig")  # Excel needs the mark.
    write_text(folder / "report.html", reports.comparison_page(result, grids))
    return result
