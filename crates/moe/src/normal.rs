//! The normal mode: calls for many tokens, on few compute units, whose outputs have no gaps.

use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, bail};
use oxshmem_device::{Args, Kernel, Stream};

use crate::abi::{Call, Choice, Counted, LAG, MAX_STEP_ROWS, Plan, Record, Slabs};
use crate::buffer::{Buffer, are_vectors, require};
use crate::calls::{Combine, Dispatch, Format, Layout, Routing, Shape};
use crate::fault::{Kind, Terms};
use crate::sequence::Sequence;
use crate::sizes::{LINE, Sizes, record, within};

/// Larger tiles save little more, and spill from the cache.
const MAX_TILE: usize = 64;

/// The slabs that each workgroup needs.
struct Rings {
    count: usize,
    depth: usize,
    /// The entries of a slab's index, for each token.
    index: usize,
    /// How many rows a step looks at, for each token of a tile.
    rows: usize,
}

impl Buffer {
    /// The largest tiles that fit. If none does, fewer workgroups share the memory.
    fn slabs(&self, rings: &Rings, record: Record, wanted: i32) -> Result<(Slabs, i32)> {
        let (has, stride) = (self.options.normal_bytes, record.stride as usize);
        let records_at = |tile: usize| (4 * rings.index * tile).next_multiple_of(LINE);
        let need = |tile: usize| rings.count * rings.depth * (records_at(tile) + tile * stride);
        let workgroups = (self.kernels.workgroups(wanted) as usize).min(has / need(1));
        let fits = |&tile: &usize| workgroups > 0 && workgroups * need(tile) <= has;
        let Some(tile) = (1..=MAX_TILE.min(MAX_STEP_ROWS as usize / rings.rows)).rev().find(fits)
        else {
            bail!(
                BadArgument,
                "the buffer is too small: its normal memory (num_nvl_bytes, or num_bytes) is {has} \
                 bytes, and this call needs at least {}; see get_nvl_buffer_size_hint",
                need(1)
            );
        };
        let slabs = Slabs {
            first: self.normal_memory().start,
            workgroup_bytes: need(tile),
            bytes: records_at(tile) + tile * stride,
            records_at: records_at(tile),
            tile: tile as i32,
            depth: rings.depth as i32,
            inbound: self.roster.most_contributions as i32,
            record,
        };
        Ok((slabs, workgroups as i32))
    }

    fn plan(&self, routing: &Routing) -> Result<(Plan, Sizes)> {
        let sizes = Sizes::normal(routing.shape, self.ranks())?;
        within("expert_alignment", routing.alignment, 1, 1 << 16)?;
        require("the plan", routing.plan.cast::<u128>(), 1)?;
        require("rank_ends", routing.rank_ends, 1)?;
        require("expert_counts", routing.expert_counts, 1)?;
        require("expert_ends", routing.expert_ends, 1)?;
        let ([starts, tables, _], columns, table_tallies) = sizes.plan_offsets(routing.expands);
        let at = |offset| routing.plan.wrapping_byte_add(offset);
        let (origin, starts, tables) = (at(0).cast(), at(starts).cast(), at(tables).cast());
        Ok((Plan { origin, starts, tables, table_tallies, columns: columns as i32 }, sizes))
    }

    /// # Safety
    /// `args` are the kernel's parameters.
    unsafe fn run(
        &self,
        (stream, sequence): (&Stream, &mut Sequence),
        (kernel, workgroups): (&Kernel, i32),
        args: impl Args,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.launch(kernel, self.kernels.grid(workgroups), args)? };
        sequence.advance(None);
        Ok(())
    }

    /// The normal mode waits for all ranks, whatever the mask.
    fn normal_call(sequence: &Sequence, terms: Terms, is_aligned: i32) -> Call {
        let mut call = Call { is_aligned, ..sequence.call(terms) };
        call.view.mask = std::ptr::null_mut();
        call
    }

    /// Queues the counting of this rank's tokens. An expert out of range fails the next call too.
    ///
    /// # Safety
    /// The arrays are as their documentation says, until the stream has passed this call.
    pub unsafe fn layout(&self, stream: &Stream, args: Layout) -> Result<()> {
        let (sequence, ()) = self.begin(stream, None, || {
            let sizes = Sizes::normal(args.shape, self.ranks())?;
            require("topk_idx", args.topk_idx, sizes.tokens * sizes.top_k)?;
            require("tokens_per_rank", args.tokens_per_rank, 1)?;
            require("tokens_per_expert", args.tokens_per_expert, 1)?;
            require("is_token_in_rank", args.is_token_in_rank, sizes.tokens)
        })?;
        let terms = Terms { kind: Kind::GetDispatchLayout, shape: args.shape, ..Terms::default() };
        let tasks = (1 + self.ranks() + self.nodes()) as i32;
        let grid = self.kernels.grid(self.kernels.workgroups(args.workgroups).min(tasks));
        // SAFETY: those are the kernel's parameters, and the caller vouches for the arrays.
        unsafe { stream.launch(&self.kernels.layout, grid, (sequence.call(terms), args)) }
    }

    /// Queues the exchange of counts, which fills in the routing's outputs and its plan.
    ///
    /// # Safety
    /// As for [`layout`](Self::layout).
    pub unsafe fn route(&self, stream: &Stream, args: Routing) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queue_route(stream, args, std::ptr::null_mut()) }.map(drop)
    }

    /// As [`route`](Self::route), and then waits for how many tokens will come, and for `expert_counts`.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn route_and_wait(&self, stream: &Stream, args: Routing) -> Result<(i32, Vec<i32>)> {
        if stream.is_capturing()? {
            bail!(
                BadArgument,
                "the host's wait for the counts cannot be captured: give num_worst_tokens, or \
                 do_cpu_sync=False"
            );
        }
        // SAFETY: the caller's promise.
        let (mut sequence, stamp) = unsafe { self.queue_route(stream, args, self.counted)? };
        // SAFETY: the record is pinned memory of the buffer's.
        let shown = unsafe { AtomicU64::from_ptr(&raw mut (*self.counted).stamp) };
        // The GPU is idle until the host has the counts. So it spins, and seldom asks the driver.
        let spins = if self.engine().device().kind() == DeviceKind::Cpu { 0 } else { 1 << 16 };
        // Pairs with the release in `show_host`.
        let has_come = || (0..spins).any(|_| shown.load(Acquire) == stamp);
        self.engine().runtime().poll(|| Ok((has_come() || stream.is_idle()?).then_some(())))?;
        sequence.check(&self.kernels, stream)?;
        let experts = (args.shape.experts as usize).div_ceil(self.ranks());
        // SAFETY: the kernel has written the record, and the lock keeps the next one away.
        let counted = unsafe { &*self.counted };
        Ok((counted.tokens, counted.experts[..experts].to_vec()))
    }

    /// It gives the stamp that the kernel will leave in `counted`.
    unsafe fn queue_route(
        &self,
        stream: &Stream,
        args: Routing,
        counted: *mut Counted,
    ) -> Result<(MutexGuard<'_, Sequence>, u64)> {
        let (mut sequence, plan) = self.begin(stream, None, || {
            let (plan, sizes) = self.plan(&args)?;
            let has_layout = !args.is_token_in_rank.is_null() && !args.tokens_per_expert.is_null();
            if args.expands || !has_layout {
                require("topk_idx", args.topk_idx, sizes.tokens * sizes.top_k)?;
            }
            if args.expands && !args.is_token_in_rank.is_null() {
                bail!(BadArgument, "a routing that expands takes no is_token_in_rank: give null");
            }
            Ok(plan)
        })?;
        let terms = Terms {
            kind: Kind::Route,
            shape: args.shape,
            expands: args.expands,
            ..Terms::default()
        };
        let call = Self::normal_call(&sequence, terms, 0);
        let (workgroups, stamp) = (self.kernels.workgroups(args.workgroups), sequence.next().0);
        let parameters = (call, args, plan, counted, stamp);
        // SAFETY: those are the kernel's parameters, and the caller vouches for the arrays.
        unsafe {
            self.run((stream, &mut sequence), (&self.kernels.route, workgroups), parameters)?
        };
        Ok((sequence, stamp))
    }

    /// Queues a dispatch.
    ///
    /// # Safety
    /// As for [`layout`](Self::layout). The routing is as [`route`](Self::route) has left it.
    pub unsafe fn dispatch(&self, stream: &Stream, args: Dispatch) -> Result<()> {
        let Dispatch { routing, has_choices, has_weights, scale_words, .. } = args;
        let (mut sequence, (plan, (slabs, workgroups))) = self.begin(stream, None, || {
            let (plan, sizes) = self.plan(&routing)?;
            within("x's hidden size", routing.shape.hidden, 1, i32::MAX)?;
            let value_bytes = within("value_bytes", args.value_bytes, 1, 2)? * sizes.hidden;
            let words = within("the number of x's scales", scale_words, 0, routing.shape.hidden)?;
            let rows = within("num_worst_tokens", args.max_received, 0, i32::MAX)?;
            if !has_choices && (has_weights || routing.expands) {
                bail!(BadArgument, "topk_weights and do_expand need topk_idx: give it too");
            }
            if args.zeroes_padding && !routing.expands {
                bail!(BadArgument, "do_zero_padding needs do_expand: give it too");
            }
            let (choices, weights) =
                (usize::from(has_choices) * sizes.top_k, usize::from(has_weights) * sizes.top_k);
            let unexpanded = usize::from(!routing.expands) * rows;
            require("x", args.x, sizes.tokens)?;
            require("x's scales", args.scales.cast::<u32>(), sizes.tokens * words)?;
            require("topk_idx", routing.topk_idx, sizes.tokens * choices)?;
            require("topk_weights", args.topk_weights, sizes.tokens * weights)?;
            require("recv_x", args.recv_x, unexpanded)?;
            require("recv_scales", args.recv_scales.cast::<u32>(), unexpanded * words)?;
            require("recv_topk_idx", args.recv_topk_idx, unexpanded * choices)?;
            require("recv_topk_weights", args.recv_topk_weights, unexpanded * weights)?;
            let depth = if self.roster.has_network() { 4 } else { 2 } * LAG as usize;
            let rings = Rings {
                count: self.roster.most_served,
                depth,
                index: sizes.ranks,
                rows: sizes.ranks,
            };
            let record = record(value_bytes, words, choices * size_of::<Choice>());
            Ok((plan, self.slabs(&rings, record, routing.workgroups)?))
        })?;
        let format = if args.value_bytes == 2 { Format::Bf16 } else { Format::Fp8 };
        let (kind, shape, expands) = (Kind::Dispatch, routing.shape, routing.expands);
        let terms = Terms {
            kind,
            shape,
            format,
            workgroups,
            scale_words,
            has_choices,
            has_weights,
            expands,
        };
        let is_aligned =
            are_vectors(slabs.record.value_bytes as usize, &[args.x.addr(), args.recv_x.addr()]);
        let parameters = (Self::normal_call(&sequence, terms, is_aligned), args, plan, slabs);
        // SAFETY: those are the kernel's parameters, and the caller vouches for the arrays.
        unsafe {
            self.run((stream, &mut sequence), (&self.kernels.dispatch, workgroups), parameters)
        }
    }

    /// Queues a combine.
    ///
    /// # Safety
    /// As for [`dispatch`](Self::dispatch). `out` overlaps no input but a bias.
    pub unsafe fn combine(&self, stream: &Stream, args: Combine) -> Result<()> {
        let Combine { routing, has_weights, .. } = args;
        let (mut sequence, (plan, (slabs, workgroups))) = self.begin(stream, None, || {
            let (plan, sizes) = self.plan(&routing)?;
            within("x's hidden size", routing.shape.hidden, 1, i32::MAX)?;
            let weights = usize::from(has_weights) * sizes.top_k;
            require("out", args.out, sizes.tokens)?;
            require("out_weights", args.out_weights, sizes.tokens * weights)?;
            let roster = &self.roster;
            let (nodes, outbound) = match roster.has_network() {
                true => (self.nodes(), roster.most_served),
                false => (0, 0),
            };
            let rows = roster.most_contributions + nodes;
            let rings = Rings {
                count: rows + outbound,
                depth: 2 * LAG as usize,
                index: 1,
                rows: rows.max(sizes.ranks),
            };
            Ok((
                plan,
                self.slabs(&rings, record(2 * sizes.hidden, 0, 4 * weights), routing.workgroups)?,
            ))
        })?;
        let (shape, expands): (Shape, _) = (routing.shape, routing.expands);
        let terms = Terms {
            kind: Kind::Combine,
            shape,
            workgroups,
            has_weights,
            expands,
            ..Terms::default()
        };
        let addresses =
            [args.x.addr(), args.out.addr(), args.biases[0].addr(), args.biases[1].addr()];
        let is_aligned = are_vectors(slabs.record.value_bytes as usize, &addresses);
        let parameters = (Self::normal_call(&sequence, terms, is_aligned), args, plan, slabs);
        // SAFETY: those are the kernel's parameters, and the caller vouches for the arrays.
        unsafe {
            self.run((stream, &mut sequence), (&self.kernels.combine, workgroups), parameters)
        }
    }
}
