//! SplitMix64. Evidence names a seed, so its sequence must not change with a dependency's version.

pub struct Random(u64);

impl Random {
    /// Each `stream` of one seed is its own sequence.
    pub fn new(seed: u32, stream: u32) -> Self {
        Self(u64::from(seed) << 32 | u64::from(stream))
    }

    /// From 0 up to `end`, without it; 0 if `end` is.
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((u128::from(mixed ^ mixed >> 31) * end as u128) >> 64) as usize
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len()))
    }

    pub fn word(&mut self, words: &[&'static str]) -> &'static str {
        self.pick(words).copied().unwrap_or_default()
    }
}
