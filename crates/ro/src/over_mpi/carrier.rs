//! One job's part of MPI: its communicator, its window, and the requests that are under way.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr;

use mpi::ffi;
use oxshmem_core::hang_report::{Awaited, Note};
use oxshmem_core::transport::Mapping;
use oxshmem_core::{Bootstrap, Error, Pe, Result, bail};
use oxshmem_device::Device;

use super::library::{self, Communicator, FinalizeGuard, call};
use crate::buffer::{Buffer, CAPACITY};
use crate::channel::{Carrier, Task, Transfer, Window};

unsafe extern "C" {
    safe static OXSHMEM_MPI_MODE_NOCHECK: c_int;
    safe static OXSHMEM_MPI_WIN_MODEL: c_int;
    safe static OXSHMEM_MPI_WIN_UNIFIED: c_int;
}

/// The communicator is our own, so one tag serves.
const TAG: c_int = 0;

pub struct MpiCarrier {
    /// A PE's number is its rank here.
    comm: ffi::MPI_Comm,
    window: Option<ffi::MPI_Win>,
    /// The GPU on whose memory the window lies. MPI uses the one that is current in its caller.
    gpu: Option<Device>,
    requests: Vec<ffi::MPI_Request>,
    tasks: Vec<Task>,
    finished: Vec<c_int>,
    guard: FinalizeGuard,
}

impl MpiCarrier {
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
        let guard = FinalizeGuard::set()?;
        Ok(Self { comm, window: None, gpu: None, requests, tasks, finished, guard })
    }

    /// Exposes the heap, or gives the reason why some PE cannot. All PEs call it.
    pub fn open_window(
        &mut self,
        job: &dyn Bootstrap,
        (heap, bytes): (Mapping, usize),
        device: &Device,
    ) -> Result<Option<String>> {
        // SAFETY: the heap outlasts the carrier, and the attribute is the address of an `int`.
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
        let window = device.while_current(create)?;
        let reason = window.as_ref().err().map(Error::to_string).unwrap_or_default();
        if let Some(reason) = job.all_gather(reason.as_bytes())?.iter().find(|it| !it.is_empty()) {
            return Ok(Some(String::from_utf8_lossy(reason).into()));
        }
        let window = *self.window.insert(window?);
        self.gpu = (!heap.on_host).then(|| device.clone());
        // SAFETY: nobody ever takes an exclusive lock.
        unsafe { call!(MPI_Win_lock_all(OXSHMEM_MPI_MODE_NOCHECK, window))? };
        Ok(None)
    }

    /// Makes calls that may touch the window's memory, a peer's transfers included.
    fn on_heap(&self, calls: impl FnOnce() -> Result<()>) -> Result<()> {
        match &self.gpu {
            Some(gpu) => gpu.while_current(calls)?,
            None => calls(),
        }
    }

    fn own_window(&self) -> ffi::MPI_Win {
        self.window.expect("it is a `Window` only if it has one")
    }

    /// The place for the request that is about to be made for `task`.
    fn add(&mut self, task: Task) -> *mut ffi::MPI_Request {
        self.tasks.push(task);
        // SAFETY: it is a constant.
        self.requests.push_mut(unsafe { ffi::RSMPI_REQUEST_NULL })
    }
}

impl Carrier for MpiCarrier {
    fn receive(&mut self, buffer: Buffer) -> Result<()> {
        let (at, room) = (buffer.at(0).cast(), CAPACITY as c_int);
        let request = self.add(Task::Receive(buffer));
        // SAFETY: the task keeps the buffer.
        unsafe {
            let (byte, anyone) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_ANY_SOURCE);
            call!(MPI_Irecv(at, room, byte, anyone, TAG, self.comm, request))
        }
    }

    fn send(&mut self, to: Pe, buffer: Buffer) -> Result<()> {
        let (at, bytes) = (buffer.at(0).cast(), buffer.len as c_int);
        let request = self.add(Task::Send(buffer));
        // SAFETY: the task keeps the buffer.
        unsafe {
            call!(MPI_Isend(at, bytes, ffi::RSMPI_UINT8_T, to.0 as c_int, TAG, self.comm, request))
        }
    }

    fn poll(&mut self, done: &mut Vec<Task>) -> Result<()> {
        let (all, mut count) = (self.requests.len(), 0);
        self.finished.resize(all, 0);
        let (requests, finished) = (self.requests.as_mut_ptr(), self.finished.as_mut_ptr());
        // SAFETY: both arrays have that length.
        unsafe {
            let ignore = ffi::RSMPI_STATUSES_IGNORE;
            let count = &raw mut count;
            self.on_heap(|| call!(MPI_Testsome(all as c_int, requests, count, finished, ignore)))?;
            if *count == ffi::RSMPI_UNDEFINED {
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

    fn window(&mut self) -> Option<&mut dyn Window> {
        self.window.is_some().then_some(self)
    }

    fn close(&mut self) -> Result<()> {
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

impl Window for MpiCarrier {
    unsafe fn transfer(&mut self, pe: Pe, step: u64, transfer: Transfer) -> Result<()> {
        let (at, bytes, offset) =
            (transfer.buffer.cast(), transfer.bytes as c_int, transfer.offset);
        let (rank, window, request) =
            (pe.0 as c_int, self.own_window(), self.add(Task::Transfer(pe, step)));
        // SAFETY: the caller's promise.
        self.on_heap(|| unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            if transfer.is_put {
                call!(MPI_Rput(at, bytes, byte, rank, offset as _, bytes, byte, window, request))
            } else {
                call!(MPI_Rget(at, bytes, byte, rank, offset as _, bytes, byte, window, request))
            }
        })
    }

    fn flush(&mut self, pe: Pe) -> Result<()> {
        let _note = Note::posted(Awaited::Network);
        // SAFETY: the window is locked.
        self.on_heap(|| unsafe { call!(MPI_Win_flush(pe.0 as c_int, self.own_window())) })
    }

    fn sync(&mut self) -> Result<()> {
        // SAFETY: the window is locked.
        self.on_heap(|| unsafe { call!(MPI_Win_sync(self.own_window())) })
    }
}
