//! The problem: its shape, random tokens and routes, and the answer of one process.

use clap::builder::RangedU64ValueParser;
use oxshmem::bf16;

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

#[derive(Clone, Copy, clap::Args)]
pub struct Shape {
    /// The tokens in each batch of each PE.
    #[arg(long, default_value_t = 128, value_parser = up_to(1 << 14))]
    pub tokens: usize,
    /// The values in a token: a multiple of 8.
    #[arg(long, default_value_t = 7168, value_parser = up_to(1 << 16))]
    pub hidden: usize,
    /// How many experts each token chooses.
    #[arg(long, default_value_t = 8, value_parser = up_to(64))]
    pub top_k: usize,
    /// The experts of all PEs together.
    #[arg(long, default_value_t = 256, value_parser = up_to(1 << 16))]
    pub experts: usize,
    /// The layers, each with routes of its own.
    #[arg(long, default_value_t = 4, value_parser = up_to(1 << 10))]
    pub layers: usize,
    /// How often the tokens pass through all layers.
    #[arg(long, default_value_t = 2, value_parser = up_to(1 << 20))]
    pub passes: usize,
}

pub struct Batch {
    pub tokens: Vec<bf16>,
    /// For each layer and token, `top_k` experts, or -1 for none.
    pub choices: Vec<i64>,
    pub weights: Vec<f32>,
}

impl Batch {
    /// Low experts are chosen far more often than high ones. The weights are short enough for each
    /// product to be exact, so that a fused multiply-add changes nothing.
    pub fn random(shape: Shape, seed: u64) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (values, choices) =
            (shape.tokens * shape.hidden, shape.layers * shape.tokens * shape.top_k);
        let mut choose = |_| match dice.u8(..16) {
            0 => -1,
            _ => (dice.f64().powi(2) * shape.experts as f64) as i64,
        };
        Self {
            choices: (0..choices).map(&mut choose).collect(),
            weights: (0..choices).map(|_| f32::from(dice.u8(1..=20)) / 64.0).collect(),
            tokens: (0..values).map(|_| bf16::from_f32(dice.f32() - 0.5)).collect(),
        }
    }

    /// The tokens after all passes, with no library.
    pub fn serial(&self, shape: Shape) -> Vec<bf16> {
        let mut tokens = self.tokens.clone();
        let routes = self.choices.chunks(shape.top_k).zip(self.weights.chunks(shape.top_k));
        let steps = shape.passes * shape.layers * shape.tokens;
        for (step, (choices, weights)) in routes.cycle().take(steps).enumerate() {
            let token = &mut tokens[step % shape.tokens * shape.hidden..][..shape.hidden];
            for value in token {
                let mut sum = 0.0;
                for (&expert, weight) in choices.iter().zip(weights).filter(|it| *it.0 >= 0) {
                    let factor = 0.5 + (expert % 256) as f32 / 256.0;
                    sum += weight * bf16::from_f32(value.to_f32() * factor).to_f32();
                }
                *value = bf16::from_f32(sum);
            }
        }
        tokens
    }
}
