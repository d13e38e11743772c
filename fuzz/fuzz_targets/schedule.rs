//! The line that replays a run of the simulator.

#![no_main]

use oxshmem_sim::explore::Schedule;

libfuzzer_sys::fuzz_target!(|text: &str| match text.parse::<Schedule>() {
    Ok(schedule) => assert_eq!(schedule.to_string().parse::<Schedule>().unwrap(), schedule),
    Err(error) => assert!(error.to_string().len() < 400),
});
