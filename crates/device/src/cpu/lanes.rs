//! Runs one workgroup on the calling thread, with its lanes as fibers.
//!
//! A fiber starts lane after lane until one of them has to stop, and only then does another fiber,
//! on another stack, take over. So a lane is unstarted, running, parked in a fiber, or has exited.
//! The workgroup never leaves its thread, which makes `thread_local` serve as shared memory.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char};
use std::mem::take;
use std::ptr::null;

use corosensei::{Coroutine, CoroutineResult, Yielder};
use oxshmem_core::probe::{self, Tag, tell};
use oxshmem_core::settings::Size;
use oxshmem_core::{Error, Result, bail, error};

use super::abi::{LOCKSTEP, MAX_SHARED_BYTES, Offer, Reply, Workgroup};
use super::job::Job;
use super::stacks::{Stack, Stacks};
use super::threads::Poller;
use super::wave::{self, Wave};
use crate::Dim3;
use crate::launch::MAX_THREADS;

const LANES: usize = MAX_THREADS as usize;
/// Touching new stacks is slow; this many count as progress.
const FIBERS_PER_HEARTBEAT: usize = 32;

/// Why a lane stops. All else travels in the [`Context`], so that a switch passes one register.
#[derive(Clone, Copy)]
enum Stop {
    Barrier,
    Wave,
    Poll,
    Fail,
}

/// What lanes reach through their `Workgroup` pointer.
#[repr(C)]
struct Context {
    workgroup: Workgroup,
    /// That of the running fiber.
    yielder: *const Yielder<(), Stop>,
    /// How far down the stack reached of the lane that stopped last.
    depth: usize,
    failure: *const c_char,
    barrier_votes: u64,
    /// It is valid until the next barrier completes, by when every lane has read it.
    barrier_reply: Reply,
    offers: [Offer; LANES],
    replies: [Reply; LANES],
}

/// Gives the context once the lane runs again.
///
/// # Safety
///
/// The caller is the running lane of `workgroup`, and does not use the result after it next stops.
#[inline(always)]
unsafe fn stop<'a>(
    workgroup: *mut Workgroup,
    why: Stop,
    note: impl FnOnce(&mut Context),
) -> &'a Context {
    let context = workgroup.cast::<Context>();
    let depth = 0u8;
    // SAFETY: the workgroup heads a `Context`, whose yielder is the calling fiber's.
    unsafe {
        note(&mut *context);
        (*context).depth = (&raw const depth).addr();
        let (yielder, step) = ((*context).yielder, (*workgroup).step);
        (*yielder).suspend(why);
        ((*context).yielder, (*workgroup).step) = (yielder, step);
        &*context
    }
}

unsafe extern "C" fn barrier(workgroup: *mut Workgroup, vote: bool) -> Reply {
    // SAFETY: only lanes call this.
    unsafe { stop(workgroup, Stop::Barrier, |it| it.barrier_votes += u64::from(vote)) }
        .barrier_reply
}

unsafe extern "C" fn exchange(workgroup: *mut Workgroup, offer: Offer) -> Reply {
    // SAFETY: only lanes call this.
    unsafe {
        let lane = (*workgroup).lane as usize;
        stop(workgroup, Stop::Wave, |it| it.offers[lane] = offer).replies[lane]
    }
}

unsafe extern "C" fn relax(workgroup: *mut Workgroup) {
    // SAFETY: only lanes call this.
    unsafe { stop(workgroup, Stop::Poll, |_| ()) };
}

unsafe extern "C" fn fail(workgroup: *mut Workgroup, message: *const c_char) {
    // SAFETY: only lanes call this.
    unsafe { stop(workgroup, Stop::Fail, |it| it.failure = message) };
}

struct Fiber(Coroutine<(), Stop, (), Stack>);

/// A stopped lane, and the stack of its fiber.
#[derive(Clone, Copy, Default)]
struct Parked {
    lane: u16,
    slot: u16,
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // SAFETY: an abandoned lane's frames own nothing that anyone waits for, as on a GPU.
        unsafe { self.0.force_reset() }
    }
}

#[derive(Clone, Copy)]
#[repr(align(256))]
struct SharedBlock(#[expect(dead_code, reason = "only kernels read it")] [u8; 256]);

/// Runs workgroups on one thread.
pub struct Scheduler {
    context: Box<UnsafeCell<Context>>,
    dynamic_shared: Box<[std::mem::MaybeUninit<SharedBlock>]>,
    /// The fiber on each stack that this workgroup has used.
    fibers: Vec<Fiber>,
    stacks: Stacks,
    stack_size: usize,
    /// How many of the fibers have ended.
    ended: usize,
    ready: Vec<Parked>,
    polling: Vec<Parked>,
    at_barrier: Vec<Parked>,
    /// By lane; an entry counts while its wave says that the lane is offering.
    offering: Vec<Parked>,
    wave_width: usize,
    waves: Vec<Wave>,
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
            step: std::ptr::null_mut(),
            dynamic_shared: std::ptr::null_mut(),
            barrier,
            exchange,
            relax,
            fail,
        };
        let shared_blocks = MAX_SHARED_BYTES as usize / size_of::<SharedBlock>();
        let context = Context {
            workgroup,
            yielder: null(),
            depth: 0,
            failure: null(),
            barrier_votes: 0,
            barrier_reply: Reply::default(),
            offers: [Offer::default(); LANES],
            replies: [Reply::default(); LANES],
        };
        Ok(Self {
            context: Box::new(UnsafeCell::new(context)),
            dynamic_shared: Box::new_uninit_slice(shared_blocks),
            fibers: Vec::new(),
            stacks: Stacks::new(stack_size)?,
            stack_size,
            ended: 0,
            ready: Vec::new(),
            polling: Vec::new(),
            at_barrier: Vec::new(),
            offering: vec![Parked::default(); LANES],
            wave_width: wave_width as usize,
            waves: Vec::new(),
        })
    }

    #[inline(always)]
    fn context(&mut self) -> &mut Context {
        // SAFETY: no lane runs while the scheduler does.
        unsafe { &mut *self.context.get() }
    }

    #[inline(always)]
    fn workgroup(&mut self) -> &mut Workgroup {
        &mut self.context().workgroup
    }

    /// Runs the workgroup at `index` to its end, or until the job fails. It calls `on_poll` in each
    /// round in which lanes poll.
    pub fn run(&mut self, job: &Job, index: Dim3, on_poll: &impl Fn()) -> Result<()> {
        let (grid, shared) = (job.grid, self.dynamic_shared.as_mut_ptr());
        let (lanes, width) = (grid.threads.count() as usize, self.wave_width);
        let workgroup = self.workgroup();
        (workgroup.index, workgroup.grid, workgroup.threads) =
            (index, grid.workgroups, grid.threads);
        (workgroup.lanes, workgroup.next_lane) = (lanes as u32, 0);
        (workgroup.dynamic_shared, workgroup.running) = (shared.cast(), true);
        self.waves.clear();
        self.waves
            .extend((0..lanes).step_by(width).map(|first| Wave::new(width.min(lanes - first))));

        let outcome = if probe::is_on() {
            let Dim3 { x, y, .. } = grid.workgroups;
            let row = u64::from(index.z) * u64::from(y) + u64::from(index.y);
            let number = row * u64::from(x) + u64::from(index.x);
            tell(Tag::Group, [job.key.word(), number, lanes as u64, width as u64]);
            let outcome = self.run_lanes::<true>(job, on_poll);
            tell(Tag::GroupEnd, self.stacks.extent());
            outcome
        } else {
            self.run_lanes::<false>(job, on_poll)
        };

        self.workgroup().running = false;
        self.fibers.clear();
        self.ready.clear();
        self.polling.clear();
        self.at_barrier.clear();
        self.ended = 0;
        self.context().barrier_votes = 0;
        outcome
    }

    fn run_lanes<const CHECKED: bool>(&mut self, job: &Job, on_poll: &impl Fn()) -> Result<()> {
        // Every lane starts before any goes on, so a fiber that is resumed has only its own to run.
        while self.workgroup().next_lane < self.workgroup().lanes {
            // A check must know whose each access is, so there a fiber starts one lane.
            let Workgroup { lanes, next_lane, .. } = *self.workgroup();
            self.workgroup().lanes = if CHECKED { next_lane + 1 } else { lanes };
            self.start_lanes::<CHECKED>(job)?;
            self.workgroup().lanes = lanes;
        }
        let mut poller = Poller::default();
        while self.ended < self.fibers.len() && !job.has_failed() {
            self.complete_wave_operations::<CHECKED>()?;
            // Polling lanes run beside a busy wave too, or it would starve them.
            if !self.polling.is_empty() {
                on_poll();
                self.poll_again(&mut poller);
            } else if self.ready.is_empty() {
                self.complete_barrier()?;
                if CHECKED {
                    tell(Tag::Barrier, []);
                }
            }
            let mut ready = take(&mut self.ready);
            for parked in &ready {
                self.workgroup().lane = parked.lane.into();
                self.resume::<CHECKED>(parked.slot)?;
            }
            ready.clear();
            self.ready = ready;
        }
        Ok(())
    }

    fn poll_again(&mut self, poller: &mut Poller) {
        let workgroup = self.workgroup();
        let (progressed, restless) =
            (take(&mut workgroup.progressed), take(&mut workgroup.restless));
        if progressed || restless {
            poller.reset();
        }
        poller.yield_if_due();
        if !restless {
            poller.pause();
        }
        self.ready.append(&mut self.polling);
    }

    /// Starts lanes on a new fiber, until one stops or none is left.
    fn start_lanes<const CHECKED: bool>(&mut self, job: &Job) -> Result<()> {
        let slot = self.fibers.len();
        if (slot + 1).is_multiple_of(FIBERS_PER_HEARTBEAT) {
            job.heartbeat();
        }
        let (context, entry, args) = (self.context.get(), job.kernel.entry, job.kernel.args);
        let body = move |yielder: &Yielder<(), Stop>, ()| {
            // SAFETY: the context and the job outlive the fiber; the launcher answers for the kernel.
            unsafe {
                (*context).yielder = yielder;
                entry(context.cast(), args);
            }
        };
        self.fibers.push(Fiber(Coroutine::with_stack(self.stacks.get(slot), body)));
        let first = self.workgroup().next_lane as usize;
        self.resume::<CHECKED>(slot as u16)?;
        let last = self.workgroup().lane as usize;
        self.note_exits(first..last);
        self.workgroup().progressed = true;
        Ok(())
    }

    /// Runs a fiber until a lane stops or the fiber ends, and files its last lane accordingly.
    #[inline(always)]
    fn resume<const CHECKED: bool>(&mut self, slot: u16) -> Result<()> {
        self.context().depth = usize::MAX;
        if CHECKED {
            tell(Tag::Lane, [slot.into(), self.stacks.top(slot.into())]);
        }
        let outcome = self.fibers[usize::from(slot)].0.resume(());
        if CHECKED {
            tell(Tag::Lane, []);
        }
        let (lane, depth) = (self.workgroup().lane as usize, self.context().depth);
        if self.stacks.overflowed(slot.into(), depth) {
            return Err(self.overflow());
        }
        let parked = Parked { lane: lane as u16, slot };
        let wave = &mut self.waves[lane >> self.wave_width.trailing_zeros()];
        let bit = 1 << (lane & (self.wave_width - 1));
        match outcome {
            CoroutineResult::Yield(Stop::Barrier) => {
                wave.moving &= !bit;
                wave.at_barrier |= bit;
                self.at_barrier.push(parked);
            }
            CoroutineResult::Yield(Stop::Wave) => {
                wave.moving &= !bit;
                wave.offering |= bit;
                self.offering[lane] = parked;
            }
            CoroutineResult::Yield(Stop::Poll) => self.polling.push(parked),
            CoroutineResult::Yield(Stop::Fail) => return Err(self.failure()),
            CoroutineResult::Return(()) => {
                wave.moving &= !bit;
                self.ended += 1;
                self.workgroup().progressed = true;
            }
        }
        Ok(())
    }

    #[cold]
    fn overflow(&self) -> Error {
        let size = Size(self.stack_size);
        error!(Device, "a lane overflowed its {size} stack: raise OXSHMEM_CPU_STACK_SIZE")
    }

    #[cold]
    fn failure(&mut self) -> Error {
        // SAFETY: the lane passed a C string, and is parked with its stack intact.
        error!(Device, "{}", unsafe { CStr::from_ptr(self.context().failure) }.to_string_lossy())
    }

    /// Notes that these lanes have exited.
    fn note_exits(&mut self, mut lanes: std::ops::Range<usize>) {
        while !lanes.is_empty() {
            let first = lanes.start & (self.wave_width - 1);
            let count = lanes.len().min(self.wave_width - first);
            let wave = &mut self.waves[lanes.start >> self.wave_width.trailing_zeros()];
            wave.moving &= !(u64::MAX >> (64 - count) << first);
            lanes.start += count;
        }
    }

    fn complete_wave_operations<const CHECKED: bool>(&mut self) -> Result<()> {
        let Context { offers, replies, .. } = self.context.get_mut();
        let waves = self.waves.iter_mut().zip((0..).step_by(self.wave_width));
        for (wave, first) in waves.filter(|(wave, _)| wave.offering != 0) {
            let polling = wave.moving;
            while let Some(group) =
                // SAFETY: a lane that is offering is parked, with its steps on its stack.
                unsafe { wave.next_group(&offers[first..], wave.moving & !polling) }?
            {
                wave.offering &= !group;
                if CHECKED && offers[first + group.trailing_zeros() as usize].site != LOCKSTEP {
                    let is_whole = wave.offering | wave.moving | wave.at_barrier == 0;
                    tell(Tag::Wave, [(first / self.wave_width) as u64, group, is_whole.into()]);
                }
                wave.moving |= group;
                for (lane, reply) in wave::replies(group, &offers[first..]) {
                    replies[first + lane] = reply;
                    self.ready.push(self.offering[first + lane]);
                }
            }
        }
        self.workgroup().restless |= !self.ready.is_empty();
        Ok(())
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
        self.waves.iter_mut().for_each(Wave::pass_barrier);
        let (votes, voters) =
            (take(&mut self.context().barrier_votes), self.at_barrier.len() as u64);
        self.context().barrier_reply = Reply { value: 0, votes, voters };
        self.ready.append(&mut self.at_barrier);
        self.workgroup().progressed = true;
        Ok(())
    }
}
