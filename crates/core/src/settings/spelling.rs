//! Warnings for variables that look like settings and are none.

const PREFIXES: [&str; 2] = ["ROCSHMEM_", "OXSHMEM_"];
/// How the variables begin that oxshmem sets for its own child processes.
const INTERNAL: [&str; 3] = ["OXSHMEM_LAUNCH", "OXSHMEM_CHECK_CHANNEL", "OXSHMEM_BENCH_ORDERS"];
/// How those end by which module systems and build scripts find an install.
const INSTALL_SUFFIXES: [&str; 7] = ["HOME", "ROOT", "DIR", "PATH", "PREFIX", "VERSION", "LIB"];
/// Of a longer name only this much is compared and shown.
const MAX_NAME: usize = 80;

fn without_prefix(name: &str) -> &str {
    name.split_once('_').map_or(name, |(_, rest)| rest)
}

pub(super) fn warning(given: &str, settings: &[&str]) -> Option<String> {
    let given: String = given.chars().take(MAX_NAME).collect();
    let name = given.to_ascii_uppercase();
    let names = || settings.iter().copied();
    let begins = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    if !begins(&PREFIXES) || begins(&INTERNAL) || names().any(|known| known == given) {
        return None;
    }
    // Few remember which prefix a setting has, so it counts for nothing.
    let stem = without_prefix(&name);
    let likeness = |known| strsim::jaro_winkler(stem, without_prefix(known));
    let ours = names().filter(|known| PREFIXES.iter().any(|start| known.starts_with(start)));
    let nearest = ours.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    let is_typo = strsim::damerau_levenshtein(stem, without_prefix(nearest)) <= 2;
    (is_typo || !INSTALL_SUFFIXES.iter().any(|end| name.ends_with(end))).then(|| {
        format!(
            "{} is no setting and has no effect: the nearest is {nearest}",
            given.escape_debug()
        )
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::Settings;

    fn warning(given: &str) -> Option<String> {
        super::warning(given, Settings::NAMES)
    }

    #[rstest]
    #[case("ROCSHMEM_HEAPSIZE", Some("ROCSHMEM_HEAP_SIZE"))]
    #[case("OXSHMEM_HEAP", Some("ROCSHMEM_HEAP_SIZE"))]
    #[case("OXSHMEM_BACKEND", Some("ROCSHMEM_BACKEND"))]
    #[case("rocshmem_backend", Some("ROCSHMEM_BACKEND"))]
    #[case("ROCSHMEM_TIMEOUT", Some("OXSHMEM_TIMEOUT"))]
    #[case("OXSHMEM_CACH_DIR", Some("OXSHMEM_CACHE_DIR"))]
    #[case("ROCSHMEM_BACKEND", None)]
    #[case("ROCSHMEM_INSTALL_DIR", None)]
    #[case("OXSHMEM_LAUNCH_RANK", None)]
    #[case("NVSHMEM_DEBUG", None)]
    fn a_misspelt_name_gets_the_nearest_right_one(#[case] name: &str, #[case] right: Option<&str>) {
        assert_eq!(warning(name).as_deref().and_then(|it| it.rsplit(' ').next()), right);
    }

    #[test]
    fn any_setting_with_a_letter_left_out_is_recognised() {
        for name in Settings::TABLE.iter().map(|it| it.name).filter(|it| it.len() > 12) {
            let start = PREFIXES.iter().find(|start| name.starts_with(**start));
            for at in start.map_or(name.len(), |start| start.len())..name.len() {
                let typo = format!("{}{}", &name[..at], &name[at + 1..]);
                assert!(warning(&typo).unwrap().ends_with(name), "{:?}", warning(&typo));
            }
        }
    }
}
