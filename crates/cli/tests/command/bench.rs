//! `oxshmem bench`.

use std::fs;

use oxshmem_testing::oxshmem;
use serde_json::Value;

/// A result as format 1 has it. It must open in every later release.
const FORMAT_1: &str = r#"{
  "format_version": 1,
  "results": [{
    "backend": "ipc", "device": "cpu (2-core x86_64)", "caveat": null,
    "test": "host_fetch_add", "pes": 2, "workgroups": 0, "threads": 0,
    "bytes": 8, "messages": 1, "nanoseconds": 1e15
  }]
}"#;

fn results(args: &[&str]) -> Vec<Value> {
    let ran = oxshmem(&[], &[&["bench", "--json"], args].concat()).expect(0, &[]);
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(report["format_version"], 1);
    report["results"].as_array().unwrap().clone()
}

#[test]
fn every_test_runs_on_an_odd_number_of_pes() {
    let results = results(&["--volume", "64", "-n", "3"]);
    let mut tests: Vec<_> = results.iter().map(|it| &it["test"]).collect();
    tests.dedup();
    assert_eq!(tests.len(), 17, "{tests:?}");
    assert!(results.iter().all(|it| it["nanoseconds"].as_f64() > Some(0.0) && it["pes"] == 3));
}

#[test]
fn heatmap_sizes_double_from_one_byte() {
    let results = results(&["--heatmap", "--volume", "16", "-n", "4", "alltoall"]);
    assert_eq!(results.iter().map(|it| &it["bytes"]).collect::<Vec<_>>(), [1, 2, 4]);
}

#[test]
fn backends_stand_side_by_side_and_the_simulator_is_labelled() {
    let plot = tempfile::NamedTempFile::new().unwrap();
    let args = ["bench", "host_put", "--backend", "ipc,sim", "--volume", "1k", "--plot"];
    let ran = oxshmem(&[], &[&args[..], &[plot.path().to_str().unwrap()]].concat());
    ran.expect(0, &["ipc us", "sim us", "host_put_n2", "no measure of a network"]);
    let svg = fs::read_to_string(plot).unwrap();
    assert!(svg.contains("host_put_n2") && svg.contains("no measure of a network"));
}

#[test]
fn a_baseline_opens_however_it_was_saved_or_says_why_not() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let compare = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        oxshmem(&[], &["bench", "host_fetch_add", "--baseline", file.path().to_str().unwrap()])
    };
    let marked = format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"));
    let wide: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [FORMAT_1.as_bytes(), marked.as_bytes(), &wide] {
        compare(bytes).expect(0, &["-100%"]);
    }
    compare(FORMAT_1.replace("ipc", "sim").as_bytes()).expect(0, &["has none of these rows"]);
    compare(br#"{"format_version": 2}"#).expect(2, &["format 2"]);
    compare(b"test bytes").expect(2, &["line 1", "oxshmem bench --json"]);
    compare(&vec![b' '; 65 << 20]).expect(2, &["larger than 64 MiB"]);
}
