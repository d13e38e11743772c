//! Runs one workgroup on the calling thread, with its lanes as fibers.
//!
//! A fiber starts lane after lane until one of them has to stop, and only then does another fiber,
//! on another stack, take over. So a lane is unstarted, running, parked in a fiber, or has exited.
//! The workgroup never leaves its thread, which makes `thread_local` serve as shared memory.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::ffi::{CStr, c_char};
use std::mem::take;
use std::ptr::null;

use corosensei::{Coroutine, CoroutineResult, Yielder};
use oxshmem_core::settings::Size;
use oxshmem_core::{Result, bail};

use super::abi::{MAX_SHARED_BYTES, Offer, Reply, Workgroup};
use super::pool::Job;
use super::stacks::{Stack, Stacks};
use super::threads::Poller;
use super::wave::{self, Wave};
use crate::Dim3;
use crate::launch::MAX_THREADS;

const LANES: usize = MAX_THREADS as usize;
/// Touching new stacks is slow; this many count as a sign of life.
const FIBERS_PER_HEARTBEAT: usize = 32;

/// Why a lane stops.
enum Stop {
    Barrier(bool),
    Wave(Offer),
    Poll,
    Fail(*const c_char),
}

/// The reason, and how deep the lane's stack is.
type Stopped = (Stop, usize);

/// What lanes reach through their `Workgroup` pointer.
#[repr(C)]
struct Context {
    workgroup: Workgroup,
    /// That of the running fiber.
    yielder: *const Yielder<Reply, Stopped>,
}

/// # Safety
///
/// The caller is the running lane of `workgroup`.
#[inline(always)]
unsafe fn stop(workgroup: *mut Workgroup, why: Stop) -> Reply {
    let context = workgroup.cast::<Context>();
    let depth = 0u8;
    // SAFETY: the workgroup heads a `Context`, whose yielder is the calling fiber's.
    unsafe {
        let yielder = (*context).yielder;
        let reply = (*yielder).suspend((why, (&raw const depth).addr()));
        (*context).yielder = yielder;
        reply
    }
}

unsafe extern "C" fn barrier(workgroup: *mut Workgroup, vote: bool) -> Reply {
    // SAFETY: only lanes call this.
    unsafe { stop(workgroup, Stop::Barrier(vote)) }
}

unsafe extern "C" fn exchange(workgroup: *mut Workgroup, offer: Offer) -> Reply {
    // SAFETY: only lanes call this.
    unsafe { stop(workgroup, Stop::Wave(offer)) }
}

unsafe extern "C" fn relax(workgroup: *mut Workgroup) {
    // SAFETY: only lanes call this.
    unsafe { stop(workgroup, Stop::Poll) };
}

unsafe extern "C" fn fail(workgroup: *mut Workgroup, message: *const c_char) {
    // SAFETY: only lanes call this.
    unsafe { stop(workgroup, Stop::Fail(message)) };
}

struct Fiber {
    coroutine: Coroutine<Reply, Stopped, (), Stack>,
    slot: usize,
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // SAFETY: an abandoned lane's frames own nothing that anyone waits for, as on a GPU.
        unsafe { self.coroutine.force_reset() }
    }
}

#[derive(Clone, Copy)]
#[repr(align(256))]
struct SharedBlock(#[expect(dead_code, reason = "only kernels read it")] [u8; 256]);

/// One thread's means of running workgroups.
pub struct Scheduler {
    context: Box<UnsafeCell<Context>>,
    dynamic_shared: Box<[std::mem::MaybeUninit<SharedBlock>]>,
    /// The fiber of each stopped lane.
    parked: Vec<Option<Fiber>>,
    stacks: Stacks,
    stack_size: usize,
    /// Stacks below `slots_used` that no fiber has.
    free_slots: Vec<usize>,
    slots_used: usize,
    ready: VecDeque<(usize, Reply)>,
    polling: Vec<usize>,
    at_barrier: Vec<usize>,
    barrier_votes: u64,
    wave_width: usize,
    waves: Vec<Wave>,
    offers: Vec<Offer>,
}

impl Scheduler {
    pub fn new(wave_width: u32, stack_size: usize) -> Result<Self> {
        let one = Dim3::from(1);
        let workgroup = Workgroup {
            index: one,
            grid: one,
            threads: one,
            wave_width,
            lanes: 0,
            next_lane: 0,
            lane: 0,
            running: false,
            progressed: false,
            restless: false,
            dynamic_shared: std::ptr::null_mut(),
            barrier,
            exchange,
            relax,
            fail,
        };
        let shared_blocks = MAX_SHARED_BYTES as usize / size_of::<SharedBlock>();
        Ok(Self {
            context: Box::new(UnsafeCell::new(Context { workgroup, yielder: null() })),
            dynamic_shared: Box::new_uninit_slice(shared_blocks),
            parked: std::iter::repeat_with(|| None).take(LANES).collect(),
            stacks: Stacks::new(stack_size)?,
            stack_size,
            free_slots: Vec::new(),
            slots_used: 0,
            ready: VecDeque::new(),
            polling: Vec::new(),
            at_barrier: Vec::new(),
            barrier_votes: 0,
            wave_width: wave_width as usize,
            waves: Vec::new(),
            offers: vec![Offer::default(); LANES],
        })
    }

    fn workgroup(&mut self) -> &mut Workgroup {
        // SAFETY: no lane runs while the scheduler does.
        unsafe { &mut (*self.context.get()).workgroup }
    }

    /// Runs the workgroup at `index` to its end, or until the job fails.
    pub fn run(&mut self, job: &Job, index: Dim3) -> Result<()> {
        let (grid, shared) = (job.launch.grid, self.dynamic_shared.as_mut_ptr());
        let (lanes, width) = (grid.threads.count() as usize, self.wave_width);
        let workgroup = self.workgroup();
        (workgroup.index, workgroup.grid, workgroup.threads) =
            (index, grid.workgroups, grid.threads);
        (workgroup.lanes, workgroup.next_lane) = (lanes as u32, 0);
        (workgroup.dynamic_shared, workgroup.running) = (shared.cast(), true);
        self.waves.clear();
        self.waves.extend((0..lanes).step_by(width).map(|first| Wave {
            moving: u64::MAX >> (64 - width.min(lanes - first)),
            ..Wave::default()
        }));

        let outcome = self.run_lanes(job);

        self.workgroup().running = false;
        if self.free_slots.len() < self.slots_used {
            self.parked.fill_with(|| None);
        }
        self.ready.clear();
        self.polling.clear();
        self.at_barrier.clear();
        self.free_slots.clear();
        (self.slots_used, self.barrier_votes) = (0, 0);
        outcome
    }

    fn run_lanes(&mut self, job: &Job) -> Result<()> {
        let mut poller = Poller::default();
        loop {
            if let Some((lane, reply)) = self.ready.pop_front() {
                let fiber = self.parked[lane].take().expect("a ready lane is parked");
                self.resume(fiber, Some(lane), reply)?;
            } else if self.workgroup().next_lane < self.workgroup().lanes {
                let fiber = self.new_fiber(job);
                self.resume(fiber, None, Reply::default())?;
            } else if self.free_slots.len() == self.slots_used || job.has_failed() {
                return Ok(());
            } else {
                self.complete_wave_operations();
                // Pollers get a turn beside a busy wave too, or it would starve them.
                if !self.polling.is_empty() {
                    self.poll_again(job, &mut poller);
                } else if self.ready.is_empty() {
                    self.complete_barrier()?;
                }
            }
        }
    }

    fn poll_again(&mut self, job: &Job, poller: &mut Poller) {
        let workgroup = self.workgroup();
        let (progressed, restless) = (take(&mut workgroup.progressed), take(&mut workgroup.restless));
        job.note_polling();
        if progressed || restless {
            poller.reset();
        }
        poller.take_turns();
        if !restless {
            poller.pause();
        }
        self.ready.extend(self.polling.drain(..).map(|lane| (lane, Reply::default())));
    }

    fn new_fiber(&mut self, job: &Job) -> Fiber {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots_used += 1;
            if self.slots_used.is_multiple_of(FIBERS_PER_HEARTBEAT) {
                job.heartbeat();
            }
            self.slots_used - 1
        });
        let (context, (entry, args)) = (self.context.get(), job.launch.kernel.parts());
        let body = move |yielder: &Yielder<Reply, Stopped>, _| {
            // SAFETY: the context and the job outlive the fiber; the launcher answers for the kernel.
            unsafe {
                (*context).yielder = yielder;
                entry(context.cast(), args);
            }
        };
        Fiber { coroutine: Coroutine::with_stack(self.stacks.get(slot), body), slot }
    }

    /// Runs `fiber`, which holds `resumed` or is new, until a lane stops or none is left to start.
    fn resume(&mut self, mut fiber: Fiber, resumed: Option<usize>, reply: Reply) -> Result<()> {
        let workgroup = self.workgroup();
        let first_started = workgroup.next_lane as usize;
        workgroup.lane = resumed.unwrap_or_default() as u32;
        let outcome = fiber.coroutine.resume(reply);

        let workgroup = self.workgroup();
        let (lane, started) =
            (workgroup.lane as usize, first_started..workgroup.next_lane as usize);
        let stopped = match outcome {
            CoroutineResult::Yield(stopped) => Some(stopped),
            CoroutineResult::Return(()) => None,
        };
        workgroup.progressed |= stopped.is_none() || !started.is_empty();
        if self.stacks.overflowed(fiber.slot, stopped.as_ref().map_or(usize::MAX, |stop| stop.1)) {
            let size = Size(self.stack_size);
            bail!(Device, "a lane overflowed its {size} stack: raise OXSHMEM_CPU_STACK_SIZE");
        }
        self.halt(resumed.map_or(0..0, |lane| lane..lane + 1));
        self.halt(started);
        let Some((why, _)) = stopped else {
            self.free_slots.push(fiber.slot);
            return Ok(());
        };

        self.parked[lane] = Some(fiber);
        let wave = &mut self.waves[lane >> self.wave_width.trailing_zeros()];
        let bit = 1 << (lane & (self.wave_width - 1));
        match why {
            Stop::Barrier(vote) => {
                wave.at_barrier |= bit;
                self.barrier_votes += u64::from(vote);
                self.at_barrier.push(lane);
            }
            Stop::Wave(offer) => {
                wave.offering |= bit;
                self.offers[lane] = offer;
            }
            Stop::Poll => {
                wave.moving |= bit;
                self.polling.push(lane);
            }
            Stop::Fail(message) => {
                // SAFETY: the lane passed a C string, and is parked with its stack intact.
                bail!(Device, "{}", unsafe { CStr::from_ptr(message) }.to_string_lossy())
            }
        }
        Ok(())
    }

    /// Notes that these lanes have stopped or exited.
    fn halt(&mut self, mut lanes: std::ops::Range<usize>) {
        while !lanes.is_empty() {
            let first = lanes.start & (self.wave_width - 1);
            let count = lanes.len().min(self.wave_width - first);
            let wave = &mut self.waves[lanes.start >> self.wave_width.trailing_zeros()];
            wave.moving &= !(u64::MAX >> (64 - count) << first);
            lanes.start += count;
        }
    }

    fn complete_wave_operations(&mut self) {
        for (wave, first) in self.waves.iter_mut().zip((0..).step_by(self.wave_width)) {
            let offers = &self.offers[first..];
            while let Some(meeting) = wave.next_meeting(offers) {
                wave.offering &= !meeting;
                wave.moving |= meeting;
                let replies = wave::replies(meeting, offers);
                self.ready.extend(replies.map(|(lane, reply)| (first + lane, reply)));
            }
        }
        self.workgroup().restless |= !self.ready.is_empty();
    }

    /// No lane can move, so the barrier completes now or never.
    fn complete_barrier(&mut self) -> Result<()> {
        if let Some(wave) = self.waves.iter().position(|wave| wave.offering != 0) {
            let (index, waiting) = (self.workgroup().index, self.waves[wave].offering);
            bail!(
                Device,
                "workgroup ({}, {}, {}) can never go on: lanes {waiting:#x} of wave {wave} wait in \
                 a wave operation for lanes that wait elsewhere; every lane in a mask must make the \
                 call, with that mask",
                index.x,
                index.y,
                index.z
            );
        }
        for wave in &mut self.waves {
            wave.moving = take(&mut wave.at_barrier);
        }
        let votes = take(&mut self.barrier_votes);
        let reply = Reply { value: 0, votes, voters: self.at_barrier.len() as u64 };
        self.ready.extend(self.at_barrier.drain(..).map(|lane| (lane, reply)));
        self.workgroup().progressed = true;
        Ok(())
    }
}
