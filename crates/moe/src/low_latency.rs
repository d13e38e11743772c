//! The low-latency mode: calls whose sizes the host knows beforehand, so that it never waits.

use oxshmem_core::{Result, bail};
use oxshmem_device::{Grid, Stream};

use crate::abi::{Call, Handle, RECEIVE, SEND, SLOTS, Slots, WAIT};
use crate::buffer::{Buffer, are_vectors, require};
use crate::calls::{Format, LowLatencyCombine, LowLatencyDispatch, Shape};
use crate::fault::{Kind, Terms};
use crate::sequence::{Launch, Sequence, Ticket};
use crate::sizes::{LINE, PARTS, Sizes, Slot, flag_bytes, low_latency_need};

fn handle_at(start: *mut u8, sizes: &Sizes) -> Result<Handle> {
    require("the handle", start.cast::<u128>(), 1)?;
    let [tokens, origin, returns, sent, _] =
        sizes.handle_offsets().map(|it| start.wrapping_add(it));
    let (ranges, tokens, origin) = (start.cast(), tokens.cast(), origin.cast());
    Ok(Handle { ranges, tokens, origin, returns: returns.cast(), sent: sent.cast() })
}

impl Buffer {
    /// The parts' places do not depend on a call's shape, so calls of different shapes may overlap.
    fn part(&self, index: usize) -> (*mut u8, usize) {
        let flags = flag_bytes(self.ranks());
        let bytes = self.options.low_latency_bytes.saturating_sub(flags) / PARTS / LINE * LINE;
        (self.low_latency_memory().start.wrapping_add(flags + index * bytes), bytes)
    }

    /// Places a slot, in a buffer that must also have room for `outgoing`.
    fn place(&self, slot: Slot, outgoing: usize) -> Result<Slots> {
        let (ranks, has_mask) = (self.ranks(), !self.view.mask.is_null());
        let need = low_latency_need(ranks, slot.part(ranks, has_mask), outgoing);
        if self.options.low_latency_bytes < need {
            bail!(
                BadArgument,
                "the buffer is too small: its low-latency memory (num_rdma_bytes) is {} bytes, and \
                 this call needs {need}; see get_low_latency_rdma_size_hint",
                self.options.low_latency_bytes
            );
        }
        let (first, part) = self.part(PARTS - SLOTS as usize);
        let [stride, area_bytes, rest_at] = match (has_mask, slot.packed) {
            (true, _) => {
                [2 * part + part / 4, 2 * part / ranks, 2 * part].map(|it| it / LINE * LINE)
            }
            (false, None) => [part, slot.area, ranks * slot.area],
            (false, Some(packed)) => [part, 0, packed],
        };
        let (Slot { record, table_bytes, .. }, outgoing) = (slot, std::ptr::null_mut());
        Ok(Slots { first, stride, area_bytes, rest_at, table_bytes, outgoing, record })
    }

    fn outgoing(&self, sequence: &Sequence) -> *mut u8 {
        self.part(sequence.combines % 2 * 2).0
    }

    /// Memory for the `x` of the next combine, from which that sends to other nodes with no copy.
    pub fn next_combine_buffer(&self, shape: Shape) -> Result<*mut u8> {
        let sizes = Sizes::low_latency(shape, self.ranks())?;
        self.place(sizes.combine_slot(), sizes.answer_bytes())?;
        Ok(self.outgoing(&*self.sequence()?))
    }

    /// With a mask one workgroup waits, in a kernel of its own, so that all then see the same ranks.
    fn queue_phases(&self, stream: &Stream, launch: &Launch, phases: i32) -> Result<()> {
        if self.view.mask.is_null() {
            return launch(stream, phases);
        }
        [SEND, WAIT, RECEIVE]
            .iter()
            .filter(|&it| phases & it != 0)
            .try_for_each(|&it| launch(stream, it))
    }

    fn queue(
        &self,
        (stream, sequence): (&Stream, &mut Sequence),
        (handle, launch): (usize, Launch),
        defers: bool,
    ) -> Result<Ticket> {
        self.queue_phases(stream, &launch, if defers { SEND } else { SEND | WAIT | RECEIVE })?;
        Ok(sequence.advance(defers.then_some((handle, launch))))
    }

    /// Queues the rest of a call that was deferred. At most two can be.
    pub fn receive(&self, stream: &Stream, ticket: Ticket) -> Result<()> {
        let mut sequence = self.sequence()?;
        sequence.check(&self.kernels, stream)?;
        self.queue_phases(stream, &sequence.take(ticket)?.launch, WAIT | RECEIVE)
    }

    /// Queues a dispatch. If it `defers`, it only sends, and [`receive`](Self::receive) does the rest.
    ///
    /// # Safety
    /// The arrays are as their documentation says. The inputs last until the stream has passed this call,
    /// and the outputs until it has passed the receive.
    pub unsafe fn low_latency_dispatch(
        &self,
        stream: &Stream,
        args: LowLatencyDispatch,
        defers: bool,
    ) -> Result<Ticket> {
        let LowLatencyDispatch { shape, format, .. } = args;
        let (mut sequence, (slots, handle)) = self.begin(stream, None, || {
            let sizes = Sizes::low_latency(shape, self.ranks())?;
            require("x", args.x, sizes.tokens)?;
            require("topk_idx", args.topk_idx, sizes.tokens * sizes.top_k)?;
            require("recv_x", args.recv_x, 1)?;
            require(
                "recv_scales",
                args.recv_scales.cast::<u32>(),
                (format != Format::Bf16).into(),
            )?;
            require("recv_count", args.recv_count, 1)?;
            let slots = self.place(sizes.dispatch_slot(format), 0)?;
            Ok((slots, handle_at(args.handle.cast(), &sizes)?))
        })?;
        let terms = Terms { kind: Kind::LowLatencyDispatch, shape, format, ..Terms::default() };
        let is_aligned =
            are_vectors(slots.record.value_bytes as usize, &[args.x.addr(), args.recv_x.addr()]);
        let call = Call { is_aligned, ..sequence.call(terms) };
        let (kernel, grid) =
            (self.kernels.low_latency_dispatch.clone(), self.grid_by_phase(args.workgroups));
        // SAFETY: those are the kernel's parameters, and the caller vouches for the arrays.
        let launch: Launch = Box::new(move |stream, phases| unsafe {
            stream.launch(&kernel, grid(phases), (Call { phases, ..call }, args, slots, handle))
        });
        self.queue((stream, &mut sequence), (args.handle.addr(), launch), defers)
    }

    /// Queues a combine, as [`low_latency_dispatch`](Self::low_latency_dispatch) does a dispatch.
    ///
    /// # Safety
    /// As for that. The handle lasts as long as the outputs.
    pub unsafe fn low_latency_combine(
        &self,
        stream: &Stream,
        args: LowLatencyCombine,
        defers: bool,
    ) -> Result<Ticket> {
        let (mut sequence, (slots, handle, sizes)) =
            self.begin(stream, Some(args.handle.addr()), || {
                let sizes = Sizes::low_latency(args.shape, self.ranks())?;
                require("x", args.x, 1)?;
                require("topk_idx", args.topk_idx, sizes.tokens * sizes.top_k)?;
                require("topk_weights", args.topk_weights, sizes.tokens * sizes.top_k)?;
                require("out", args.out, sizes.tokens)?;
                let outgoing = if self.roster.has_network() { sizes.answer_bytes() } else { 0 };
                let slots = self.place(sizes.combine_slot(), outgoing)?;
                Ok((slots, handle_at(args.handle.cast_mut().cast(), &sizes)?, sizes))
            })?;
        let slots = Slots { outgoing: self.outgoing(&sequence), ..slots };
        sequence.combines += 1;
        let terms = Terms { kind: Kind::LowLatencyCombine, shape: args.shape, ..Terms::default() };
        let (x, out, row_bytes) = (args.x.addr(), args.out.addr(), 2 * sizes.hidden);
        let call = Call { is_aligned: are_vectors(row_bytes, &[x, out]), ..sequence.call(terms) };
        let overlaps = x < out + sizes.tokens * row_bytes && out < x + sizes.answer_bytes();
        let sums_in_place = i32::from(!defers && !overlaps && self.view.mask.is_null());
        let (kernel, grid) =
            (self.kernels.low_latency_combine.clone(), self.grid_by_phase(args.workgroups));
        // SAFETY: those are the kernel's parameters, and the caller vouches for the arrays.
        let launch: Launch = Box::new(move |stream, phases| unsafe {
            let call = Call { phases, ..call };
            stream.launch(&kernel, grid(phases), (call, args, slots, handle, sums_in_place))
        });
        self.queue((stream, &mut sequence), (0, launch), defers)
    }

    fn grid_by_phase(&self, wanted: i32) -> impl Fn(i32) -> Grid + use<> {
        let [one, all] = [1, self.kernels.workgroups(wanted)]
            .map(|it| self.kernels.grid(it))
            .map(|it| it.early(self.engine().device()));
        move |phases| if phases == WAIT { one } else { all }
    }
}
