//! Events.

use std::time::Duration;

use oxshmem_core::{Result, error};

use crate::device::{Device, Handle};
use crate::driver::Resource;

/// A point in a stream's work.
#[derive(Debug)]
pub struct Event(pub(crate) Handle);

impl Device {
    /// A new event, which counts as done until it is recorded.
    pub fn create_event(&self) -> Result<Event> {
        Ok(Event(self.handle(Resource::Event, self.driver.create_event()?)))
    }
}

impl Event {
    /// Waits for the work that the event stands for.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { self.0.driver().event_done(self.0.raw, true) }.map(drop)
    }

    /// Whether the work that the event stands for is done.
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is live.
        unsafe { self.0.driver().event_done(self.0.raw, false) }
    }

    /// The device's time from `start` to this event, or zero if `start` came later. Both must have
    /// been recorded and be done.
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        self.0.device.check_owns("event", &start.0)?;
        // SAFETY: both events are live and this device's.
        let time = unsafe { self.0.driver().elapsed(start.0.raw, self.0.raw) }?;
        let cure = "record it and wait for it first";
        time.ok_or_else(|| error!(BadArgument, "an event has no time yet: {cure}"))
    }
}
