//! Kernels' headers with a line changed, for `oxshmem verify --headers`.

use std::fs;

use tempfile::TempDir;

/// Adds one of the kernels' headers to a folder, with one text in place of another.
pub fn and_broken(folder: TempDir, header: &str, right: &str, wrong: &str) -> TempDir {
    let (_, text) = oxshmem_device::headers().find(|it| it.0 == header).unwrap();
    assert_eq!(text.matches(right).count(), 1, "{header} has changed");
    let path = folder.path().join(header);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text.replace(right, wrong)).unwrap();
    folder
}

/// A folder that has only that header.
pub fn broken(header: &str, right: &str, wrong: &str) -> TempDir {
    and_broken(tempfile::tempdir().unwrap(), header, right, wrong)
}
