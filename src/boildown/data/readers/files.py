"""Image files. Folders give each a split and a class, and tables that name the files outrank them."""

import re
from collections import defaultdict
from dataclasses import replace

from boildown.core.errors import InputError, first_few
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
    used, spellings = _settle_labels(_chosen(tables, folders), folders)
    splits, groups = _joined(used, folders, spellings)
    examples = {
        split: [Example(Encoded(listing.path(file), file), label, groups.get(file)) for file, label in own.items()]
        for split, own in splits.items()
    }
    labelled = [table for table in used if table.roles.label]
    layout = of_files("table of files" if labelled else "class folders", examples)
    layout.watched = sorted(listing.path(file) for file in layout.used if file not in listing.files)
    layout.used.update(table.name for table in used)
    layout.notes += [note for table in used for note in table.roles.notes()]
    layout.notes += [note for table in tables for note in table.roles.hints() if not groups]
    if not labelled:
        layout.names, layout.notes = folders.names, layout.notes + folders.notes
    elif len(one_hot := labelled[0].roles.label) > 1:
        layout.names = list(map(labelled[0].roles.class_of, one_hot))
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


def _chosen(tables: list[Table], folders: Placement) -> list[Table]:
    """Tables named for a split come first, then those named for labels, then those with a column of labels."""
    named, rest = [table for table in tables if table.split], [table for table in tables if not table.split]
    try:
        named = _of_one_dataset(named)
    except InputError:
        if not (named := _of_one_dataset([table for table in named if table.roles.label])) and not folders.trains:
            raise
    labelled = [table for table in rest if table.roles.label]
    best = [table for table in labelled if claims_labels(table.name)] or labelled or rest
    if any(table.split == "train" and table.roles.others for table in named):
        best = []
    amending = [table for table in rest if not table.roles.label and (table.roles.group or table.roles.split)]
    return list(dict.fromkeys(named + best + amending))


def _of_one_dataset(tables: list[Table]) -> list[Table]:
    assigned = assign_splits(without_suffix(name_of(table.name)) for table in tables)
    return [table for table in tables if without_suffix(name_of(table.name)) in assigned]


def _settle_labels(tables: list[Table], folders: Placement) -> tuple[list[Table], dict[str, str]]:
    """Decide each table's label column. Return those that add anything, and the folder that each label stands for."""
    used: list[Table] = []
    spellings: dict[str, str] = {}
    for table in sorted(tables, key=lambda table: table.split in ("val", "test")):
        roles, training = table.roles, next((table.roles.label for table in used if table.roles.label), [])
        own = claims_labels(table.name) and roles.label
        if classes := table.folder_classes(folders.places):
            agreeing = table.agreeing(classes)
            if own:
                spellings |= agreeing.get(roles.label[0], {})
            elif not agreeing and table.rivals_folders():
                raise InputError(
                    f"The folders give the classes {first_few(sorted(folders.classes()))}, but {table.name} sorts the "
                    f"same images by {first_few(roles.label or roles.others)}. To use the table, call it labels.csv "
                    "and its column of classes label. To use the folders, move the table away."
                )
            else:
                others = {name: cells for name, cells in roles.others.items() if name not in agreeing}
                table.roles = replace(roles, label=[], others=others)
            if own or roles.group or roles.split or table.split:
                used.append(table)
        elif table.split in ("val", "test") and (training or folders.trains):
            # A competition's test table has no labels, whatever else it has, and no other table gives them.
            same = training if set(training) <= roles.others.keys() else []
            table.roles = replace(roles, label=same or roles.label or table.column_of(folders.classes()))
            used += [table] if table.roles.label or any(table.overlaps(other) for other in used) else []
        elif not folders.trains or own:
            # Lists of a split, and tables of groups, take their labels from another table.
            amends = any(other.roles.label or (other.roles.others and not roles.others) for other in tables)
            table.roles = roles if amends and not (table.split and roles.others) else roles.require_label(table.name)
            used.append(table)
    # A list of training images only counts beside a list of others. Alone, it may be those that have boxes.
    if not any(table.split in ("val", "test") and not table.roles.label for table in used):
        used = [table for table in used if table.roles.label or table.roles.group or table.roles.split]
    return used, spellings


def _joined(tables: list[Table], folders: Placement, spellings: dict[str, str]) -> tuple[Splits, dict[str, str]]:
    """A split that tables list has their images, in their order. Any other has what its folders hold."""
    rows, labels, groups = [], dict[str, str](), dict[str, str]()
    for table in tables:
        for line, (file, split, label, group) in zip(table.lines, table.rows(), strict=True):
            if label and labels.setdefault(file, label) != label:
                raise InputError(
                    f"Line {line} of {table.name} gives {file} a second label, {label!r}. "
                    "boildown needs one class for each image."
                )
            if group and groups.setdefault(file, group) != group:
                raise InputError(f"Line {line} of {table.name} gives {file} a second group, {group!r}. Keep one.")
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
    spellings = spellings if splits else {}
    for split, own in listed.items():
        splits[split] = {file: spellings.get(label, label) for file, label in own.items() if label}
    if not any(splits.values()):
        raise Unfit("No table gives the images a class. Add a column named label.")
    return splits, groups


def _split_above(file: str) -> str:
    return next(filter(None, map(split_named, file.split("/")[:-1])), "train")
