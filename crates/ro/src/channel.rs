//! One job's part of MPI: its communicator, its window, and the requests that are under way.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr;

use mpi::ffi;
use oxshmem_core::hang_report::{Awaited, Note};
use oxshmem_core::transport::Mapping;
use oxshmem_core::{Bootstrap, Error, Pe, Result, bail};

use crate::buffer::{Buffer, CAPACITY};
use crate::library::{self, Communicator, FinalizeGuard, call};

unsafe extern "C" {
    safe static OXSHMEM_MPI_MODE_NOCHECK: c_int;
    safe static OXSHMEM_MPI_WIN_MODEL: c_int;
    safe static OXSHMEM_MPI_WIN_UNIFIED: c_int;
}

/// The communicator is our own, so one tag serves.
const TAG: c_int = 0;

/// What a PE has handed to MPI so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Messages, replies among them.
    pub messages: u64,
    /// Their bytes.
    pub message_bytes: u64,
    /// One-sided puts and gets.
    pub one_sided: u64,
    /// Their bytes.
    pub one_sided_bytes: u64,
}

/// What a request of MPI's stands for.
pub enum Task {
    Receive(Buffer),
    Send(Buffer),
    /// A one-sided transfer, by its target and the number of its step.
    Transfer(Pe, u64),
}

/// A transfer between a caller's buffer and a peer's heap.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub is_put: bool,
    pub buffer: *mut u8,
    pub offset: usize,
    /// It fits MPI's `int`.
    pub bytes: usize,
}

/// MPI holds the addresses of its buffers, so it is either [closed](Self::close) or never dropped.
pub struct Channel {
    pub me: Pe,
    /// A PE's number is its rank here.
    comm: ffi::MPI_Comm,
    pub window: Option<ffi::MPI_Win>,
    requests: Vec<ffi::MPI_Request>,
    tasks: Vec<Task>,
    finished: Vec<c_int>,
    guard: FinalizeGuard,
    pub traffic: Traffic,
}

impl Channel {
    /// Joins the job's PEs, which are any ranks of one MPI job. All PEs call it.
    pub fn open(job: &dyn Bootstrap) -> Result<Self> {
        library::start_for_threads()?;
        let (rank, size) = Communicator::world()?.place()?;
        let ranks: Vec<c_int> = job.gather_values(rank as c_int)?;
        let distinct: BTreeSet<_> = ranks.iter().filter(|&&rank| (rank as usize) < size).collect();
        if distinct.len() < ranks.len() {
            bail!(
                StartUp,
                "the job has {} PEs, and they are not ranks of one MPI job ({} counts {size}): \
                 start them with `oxshmem run --backend ro`, with this MPI's mpirun, or with srun \
                 and the --mpi that it needs",
                ranks.len(),
                library::name()
            );
        }
        // SAFETY: MPI runs, fills in each handle, and is given distinct ranks of its world.
        let comm = unsafe {
            let (mut all, mut ours, mut comm) = (zeroed(), zeroed(), zeroed());
            call!(MPI_Comm_group(ffi::RSMPI_COMM_WORLD, &mut all))?;
            call!(MPI_Group_incl(all, ranks.len() as c_int, ranks.as_ptr(), &mut ours))?;
            call!(MPI_Comm_create_group(ffi::RSMPI_COMM_WORLD, ours, TAG, &mut comm))?;
            call!(MPI_Comm_set_errhandler(comm, ffi::RSMPI_ERRORS_RETURN))?;
            call!(MPI_Group_free(&mut ours))?;
            call!(MPI_Group_free(&mut all))?;
            comm
        };
        let (requests, tasks, finished) = Default::default();
        let (guard, traffic) = (FinalizeGuard::set()?, Traffic::default());
        Ok(Self { me: job.my_pe(), comm, window: None, requests, tasks, finished, guard, traffic })
    }

    /// Exposes the heap, or gives the reason why some PE cannot. All PEs call it.
    pub fn open_window(
        &mut self,
        job: &dyn Bootstrap,
        heap: Mapping,
        bytes: usize,
    ) -> Result<Option<String>> {
        // SAFETY: the heap outlasts the channel, and the attribute is the address of an `int`.
        let create = || unsafe {
            let (mut window, mut model, mut found) = (zeroed(), ptr::null::<c_int>(), 0);
            let (base, bytes, info) = (heap.base.cast(), bytes as _, ffi::RSMPI_INFO_NULL);
            call!(MPI_Win_create(base, bytes, 1, info, self.comm, &mut window))?;
            call!(MPI_Win_set_errhandler(window, ffi::RSMPI_ERRORS_RETURN))?;
            let into = (&raw mut model).cast();
            call!(MPI_Win_get_attr(window, OXSHMEM_MPI_WIN_MODEL, into, &mut found))?;
            if found == 0 || *model != OXSHMEM_MPI_WIN_UNIFIED {
                bail!(Unavailable, "MPI keeps a separate copy of a window's memory");
            }
            Ok(window)
        };
        // A window that only some PEs have cannot be freed, since that takes them all.
        let window = create();
        let reason = window.as_ref().err().map(Error::to_string).unwrap_or_default();
        if let Some(reason) = job.all_gather(reason.as_bytes())?.iter().find(|it| !it.is_empty()) {
            return Ok(Some(String::from_utf8_lossy(reason).into()));
        }
        let window = *self.window.insert(window?);
        // SAFETY: nobody ever takes an exclusive lock.
        unsafe { call!(MPI_Win_lock_all(OXSHMEM_MPI_MODE_NOCHECK, window))? };
        Ok(None)
    }

    fn window(&self) -> ffi::MPI_Win {
        self.window.expect("only a job with a window makes one-sided calls")
    }

    /// The place for the request that is about to be made for `task`.
    fn add(&mut self, task: Task) -> *mut ffi::MPI_Request {
        self.tasks.push(task);
        // SAFETY: it is a constant.
        self.requests.push_mut(unsafe { ffi::RSMPI_REQUEST_NULL })
    }

    pub fn receive(&mut self, buffer: Buffer) -> Result<()> {
        let (at, room) = (buffer.at(0).cast(), CAPACITY as c_int);
        let request = self.add(Task::Receive(buffer));
        // SAFETY: the task keeps the buffer.
        unsafe {
            let (byte, anyone) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_ANY_SOURCE);
            call!(MPI_Irecv(at, room, byte, anyone, TAG, self.comm, request))
        }
    }

    pub fn send(&mut self, to: Pe, buffer: Buffer) -> Result<()> {
        self.traffic.messages += 1;
        self.traffic.message_bytes += buffer.len as u64;
        let (at, bytes) = (buffer.at(0).cast(), buffer.len as c_int);
        let request = self.add(Task::Send(buffer));
        // SAFETY: the task keeps the buffer.
        unsafe {
            call!(MPI_Isend(at, bytes, ffi::RSMPI_UINT8_T, to.0 as c_int, TAG, self.comm, request))
        }
    }

    /// # Safety
    /// The buffer lasts until the task has finished, and the range lies within the heap.
    pub unsafe fn transfer(&mut self, pe: Pe, step: u64, transfer: Transfer) -> Result<()> {
        self.traffic.one_sided += 1;
        self.traffic.one_sided_bytes += transfer.bytes as u64;
        let (at, bytes, offset) =
            (transfer.buffer.cast(), transfer.bytes as c_int, transfer.offset);
        let (rank, window, request) =
            (pe.0 as c_int, self.window(), self.add(Task::Transfer(pe, step)));
        // SAFETY: the caller's promise.
        unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            if transfer.is_put {
                call!(MPI_Rput(at, bytes, byte, rank, offset as _, bytes, byte, window, request))
            } else {
                call!(MPI_Rget(at, bytes, byte, rank, offset as _, bytes, byte, window, request))
            }
        }
    }

    /// Delivers the one-sided puts to `pe`. It is the only call here that waits for a peer.
    pub fn flush(&mut self, pe: Pe) -> Result<()> {
        let _note = Note::posted(Awaited::Network);
        // SAFETY: the window is locked.
        unsafe { call!(MPI_Win_flush(pe.0 as c_int, self.window())) }
    }

    /// Orders this PE's loads and stores against peers' one-sided calls, as the standard wants
    /// wherever a message stands between the two.
    pub fn sync(&mut self) -> Result<()> {
        // SAFETY: the window is locked.
        self.window.map_or(Ok(()), |window| unsafe { call!(MPI_Win_sync(window)) })
    }

    /// Lets MPI make progress, and adds the tasks that have finished to `done`.
    pub fn poll(&mut self, done: &mut Vec<Task>) -> Result<()> {
        let (all, mut count) = (self.requests.len(), 0);
        self.finished.resize(all, 0);
        let (requests, finished) = (self.requests.as_mut_ptr(), self.finished.as_mut_ptr());
        // SAFETY: both arrays have that length.
        unsafe {
            let ignore = ffi::RSMPI_STATUSES_IGNORE;
            call!(MPI_Testsome(all as c_int, requests, &mut count, finished, ignore))?;
            if count == ffi::RSMPI_UNDEFINED {
                return Ok(());
            }
        }
        let finished = &mut self.finished[..count as usize];
        finished.sort_unstable();
        for &index in finished.iter().rev() {
            self.requests.swap_remove(index as usize);
            done.push(self.tasks.swap_remove(index as usize));
        }
        Ok(())
    }

    /// All PEs call it, once each has had all its replies.
    pub fn close(&mut self) -> Result<()> {
        // SAFETY: the handles are live, and none is used again.
        unsafe {
            for (request, task) in self.requests.iter_mut().zip(&self.tasks) {
                if matches!(task, Task::Receive(_)) {
                    call!(MPI_Cancel(request))?;
                }
                call!(MPI_Wait(request, ffi::RSMPI_STATUS_IGNORE))?;
            }
            if let Some(mut window) = self.window.take() {
                call!(MPI_Win_unlock_all(window))?;
                call!(MPI_Win_free(&mut window))?;
            }
            call!(MPI_Comm_free(&mut self.comm))?;
        }
        self.guard.remove()
    }
}
