"""Image files. Folders give each a split and a class, and tables that name the files outrank them."""

import re
from collections import defaultdict
from dataclasses import replace

from boildown.core.errors import InputError
from boildown.data.classes import spelling_key
from boildown.data.layout import Encoded, Example, Layout, Unfit, of_files
from boildown.data.listing import Listing, name_of, without_suffix
from boildown.data.readers.finder import Finder
from boildown.data.readers.folders import Placement, no_classes, place
from boildown.data.readers.images import MASKS, has_image_suffix, images_in, no_examples
from boildown.data.readers.naming import assign_splits, split_named
from boildown.data.readers.tables import Table, claims_labels, is_guesswork

Splits = dict[str, dict[str, str]]  # The label of each file, by split.


def read_files(listing: Listing, lone_class: bool = False) -> Layout | None:
    """A `lone_class` can be test data, or be added to a memory."""
    images = images_in(listing)
    reasons, unstable = no_examples(images, listing)
    tables = _tables(listing, Finder(listing, images, reasons))
    try:
        folders, refusal = place([file for file in images if file not in reasons], listing), None
    except InputError as error:
        folders, refusal = Placement(trains=False), error
    classes = folders.classes()
    if len(classes) < 2 and (tables or not lone_class or all(map(split_named, classes))):
        folders = Placement(trains=False)
    if not folders.trains and not any(table.columns for table in tables):
        if images:
            raise refusal or no_classes(images)
        if not tables:
            return None
    used = _used(tables, folders)
    splits, groups = _joined(used, folders)
    examples = {
        split: [Example(Encoded(listing.path(file), file), label, groups.get(file)) for file, label in own.items()]
        for split, own in splits.items()
    }
    labelled = [table for table in used if table.roles.label]
    layout = of_files("table of files" if labelled else "class folders", examples)
    layout.watched = sorted(listing.path(file) for file in layout.used if file not in listing.files)
    layout.used.update(table.name for table in used)
    for table in used:
        table.roles.record(layout)
    layout.columns += [column for table in tables for column in table.columns]
    layout.notes += [note for table in tables for note in table.roles.hints() if not groups]
    if labelled:
        layout.names = labelled[0].roles.one_hot_classes()
    else:
        layout.names, layout.notes = folders.names, layout.notes + folders.notes
    layout.unstable = unstable + folders.unstable
    if groups and MASKS in reasons.values():
        layout.unstable.append("Masks are told by a sample, which one group can fill. Move the masks out.")
    unplaced = "images that no table names" if used else "images outside any class folder"
    layout.reasons = {file: reasons.get(file, unplaced) for file in images if file not in layout.used}
    return layout


def _tables(listing: Listing, finder: Finder) -> list[Table]:
    tables = []
    for file in listing.files:
        if has_image_suffix(file) or not re.search(r"\.(csv|tsv|jsonl|parquet|txt)$", file, re.IGNORECASE):
            continue
        # Text files are too many and too varied to try, unless their names say that they list a split.
        plain_text = file.lower().endswith(".txt")
        listed = claims_labels(file) and not re.search(r"\d", name_of(file)) if plain_text else not is_guesswork(file)
        try:
            if (listed or listing.alone) and (table := Table.of(file, finder)):
                tables.append(table)
        except ValueError:
            if listing.alone or (claims_labels(file) and not plain_text):
                raise
    return tables


def _used(tables: list[Table], folders: Placement) -> list[Table]:
    """Settle which tables give labels, and return all that give labels, groups or splits."""
    unplaced = [table for table in tables if table.outranks_folders or not table.give_way(folders.places)]
    training = _label_training([table for table in unplaced if not table.for_testing], folders)
    for table in unplaced:
        if table.for_testing:
            _label_testing(table, training, folders)
    labelled = set(folders.places).union(*(table.files() for table in tables if table.roles.label))
    lists = [table for table in tables if table.split and not table.roles.label and table.files() & labelled]
    # A list of training images only counts beside a list of others. Alone, it may be those that have boxes.
    if not any(table.for_testing for table in lists):
        lists = []
    used = [
        table
        for table in tables
        if table.roles.label
        or table in lists
        or ((table.roles.group or table.roles.split) and table.files() & labelled)
    ]
    assigned = assign_splits(without_suffix(name_of(table.name)) for table in used if table.split)
    return [table for table in used if not table.split or without_suffix(name_of(table.name)) in assigned]


def _label_training(tables: list[Table], folders: Placement) -> list[str]:
    """Labels come from the tables that claim them most plainly, and from no others. Return their column."""

    def rank(table: Table) -> tuple[bool, ...]:
        return not table.outranks_folders, not claims_labels(table.name), not table.roles.label, not table.split

    able = [table for table in tables if table.outranks_folders or (table.roles.others and not folders.trains)]
    best = min(map(rank, able), default=None)
    chosen = [table for table in able if rank(table) == best]
    for table in tables:
        table.roles = table.roles.require_label(table.name) if table in chosen else replace(table.roles, label=[])
    return chosen[0].roles.label if chosen else []


def _label_testing(table: Table, training: list[str], folders: Placement) -> None:
    """A competition's test table has no labels, whatever else it has."""
    roles, classes = table.roles, set(map(spelling_key, folders.classes()))
    if training and set(training) <= roles.others.keys():
        table.roles = replace(roles, label=training)
    elif not (training or folders.trains):  # It is the whole source.
        table.roles = roles.require_label(table.name)
    elif len(roles.others) == 1 and not roles.options.label_column:
        [(name, cells)] = roles.others.items()
        if classes.issuperset(map(spelling_key, set(cells))):
            table.roles = replace(roles, label=[name])


def _joined(tables: list[Table], folders: Placement) -> tuple[Splits, dict[str, str]]:
    """A split that tables list has their images, in their order. Any other has what its folders hold."""
    rows, labels, groups = [], dict[str, str](), dict[str, str]()
    for table in tables:
        for where, file, split, label, group in table.rows():
            for what, value, known in (("label", label, labels), ("group", group, groups)):
                if value and known.setdefault(file, value) != value:
                    raise InputError(f"{where} gives {file} a second {what}, {value!r}. Each image can have only one.")
            rows.append((table, file, split, label))
    several = len({table.split for table in tables}) > 1
    claimed = {file for table, file, split, _ in rows if split or table.split}
    listed: Splits = defaultdict(dict)
    for table, file, split, label in rows:
        split = split or (table.split if several or table.split != "train" else None)
        if split or table.split or (label and file not in claimed):
            by_folder = folders.places.get(file) or (_split_above(file), "")
            listed[split or by_folder[0]][file] = labels.get(file) or by_folder[1]
    splits: Splits = defaultdict(dict)
    taken = {file for own in listed.values() for file in own}
    for file, (split, label) in folders.places.items():
        if split not in listed and file not in taken:
            splits[split][file] = label
    for split, own in listed.items():
        splits[split] = {file: label for file, label in own.items() if label}
    if not any(splits.values()):
        raise Unfit("No table gives the images a class. Add a column named label.")
    return splits, groups


def _split_above(file: str) -> str:
    return next(filter(None, map(split_named, file.split("/")[:-1])), "train")
