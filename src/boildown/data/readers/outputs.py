"""What boildown itself has written into a source."""

import zipfile
from contextlib import suppress

from boildown.data.listing import Listing, folder_of, name_of, without_suffix
from boildown.data.pictures import is_ours
from boildown.data.readers.contradictions import CLASS_NAMES_FILE
from boildown.data.readers.images import by_folder, has_image_suffix
from boildown.data.readers.naming import split_named

_EXPORTED_ARRAYS = {"classes.npy", "images.npy", "labels.npy", "targets.npy"}


def sets_in(listing: Listing) -> set[str]:
    """Sets and their grids, which are never data."""
    sets = [file for file in listing.files if file.endswith(".safetensors")]
    grids = (f"{without_suffix(file)}.png" for file in sets)
    return {*sets, *(grid for grid in grids if grid in listing.files and is_ours(listing.path(grid)))}


def exports_in(listing: Listing) -> set[str]:
    """Exports, but for those that the user has made a split, or has added classes to."""
    folders = by_folder(filter(has_image_suffix, listing.files))
    ours = {folder for folder, files in folders.items() if all(is_ours(listing.path(file)) for file in files)}
    names = {folder_of(file): file for file in listing.files if file.endswith(CLASS_NAMES_FILE)}
    added_to = names.keys() & {folder_of(folder) for folder in folders.keys() - ours if folder}
    exports: set[str] = set()
    for folder in ours:
        if (root := folder_of(folder)) not in added_to and not (split_named(name_of(root)) and root in names):
            exports.update(folders[folder], [names[root]] if root in names else [])
    for file in listing.files:
        if file.endswith((".parquet", ".npz")) and not split_named(name_of(stem := without_suffix(file))):
            if f"{stem}.README.md" in listing.files:
                exports.add(file)
            with suppress(zipfile.BadZipFile), zipfile.ZipFile(listing.path(file)) as archive:
                exports.update([file] if {*archive.namelist()} - {"soft_labels.npy"} == _EXPORTED_ARRAYS else [])
    return exports
