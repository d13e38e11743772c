//! A map from ranges of bytes to values.

use std::collections::BTreeMap;
use std::ops::Range;

pub type Bytes = Range<u64>;

/// Disjoint ranges, by their starts.
pub struct Ranges<V>(BTreeMap<u64, (u64, V)>);

impl<V> Default for Ranges<V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<V: Clone> Ranges<V> {
    /// The parts that lie within `bytes`, last first.
    pub fn within(&self, bytes: &Bytes) -> impl Iterator<Item = (Bytes, &V)> {
        let Range { start: low, end: high } = *bytes;
        let parts = self.0.range(..high).rev().take_while(move |(_, (end, _))| *end > low);
        parts.map(move |(&start, (end, value))| (start.max(low)..high.min(*end), value))
    }

    fn cut(&mut self, at: u64) {
        if let Some((_, (end, value))) = self.0.range_mut(..at).next_back().filter(|it| it.1.0 > at)
        {
            let rest = (std::mem::replace(end, at), value.clone());
            self.0.insert(at, rest);
        }
    }

    pub fn remove(&mut self, bytes: &Bytes) {
        if self.within(bytes).next().is_some() {
            self.cut(bytes.start);
            self.cut(bytes.end);
            self.0.extract_if(bytes.clone(), |_, _| true).for_each(drop);
        }
    }

    pub fn set(&mut self, bytes: &Bytes, value: V) {
        self.remove(bytes);
        self.0.insert(bytes.start, (bytes.end, value));
    }
}

impl<V: Clone + Default + PartialEq> Ranges<V> {
    /// Changes the value of each part of `bytes`. Adjacent parts that become equal are merged.
    pub fn change(&mut self, bytes: &Bytes, mut change: impl FnMut(&mut V)) {
        if let Some((_, value)) = self.0.get_mut(&bytes.start).filter(|it| it.0 == bytes.end) {
            return change(value);
        }
        self.cut(bytes.start);
        self.cut(bytes.end);
        let (mut at, mut gaps, mut absorbed) = (bytes.start, Vec::new(), Vec::new());
        let mut last: Option<&mut (u64, V)> = None;
        for (&start, part) in self.0.range_mut(bytes.clone()) {
            gaps.extend((at < start).then_some(at..start));
            at = part.0;
            change(&mut part.1);
            match &mut last {
                Some(last) if last.0 == start && last.1 == part.1 => {
                    last.0 = at;
                    absorbed.push(start);
                }
                _ => last = Some(part),
            }
        }
        gaps.extend((at < bytes.end).then_some(at..bytes.end));
        absorbed.iter().for_each(|start| _ = self.0.remove(start));
        for gap in gaps {
            let mut value = V::default();
            change(&mut value);
            self.0.insert(gap.start, (gap.end, value));
        }
    }
}
