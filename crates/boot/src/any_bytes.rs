//! What must hold of start-up's parsers for any input. A property test and `fuzz/` supply that.

use std::time::Duration;

use crate::UniqueId;
use crate::key::Key;
use crate::rendezvous::first_host;
use crate::state::State;
use crate::wire::{self, Greeting, Hello, Process, Reply, TOKEN_REQUEST, Token, VERSION};

const TOKEN: Token = *b"sixteen  letters";
/// Connections below this number have the token.
const TRUSTED: u64 = 3;

/// Panics unless `bytes` are handled cleanly as an id, a reply, a host list and a whole start-up.
pub fn check_any_bytes(bytes: &[u8]) {
    let mut id = [b"oxshmem\x01", bytes].concat();
    id.resize(UniqueId::BYTES, 0);
    if let Ok(id) = UniqueId::from_bytes(&id) {
        assert_eq!(UniqueId::from_bytes(&id.to_bytes()).unwrap(), id);
    }
    if let Ok(Reply::Over(verdict)) = wire::read(bytes, wire::MAX_REPLY) {
        verdict.to_string();
    }
    assert!(!first_host(&String::from_utf8_lossy(bytes)).contains(','));
    run_start_up(bytes);
}

/// Each step of `script` is a connection and an action in one byte, a length, and that many bytes.
fn run_start_up(mut script: &[u8]) {
    let who = |pe| Process { pe, pid: 1, host: "host".into() };
    let (mut state, mut verdict) = (State::new(TOKEN, who(None)), None);
    state.key = Some(Key::from_secret("job", b"secret"));
    // For each of the four callers, its connection and whether that has greeted.
    let mut callers = [0, 1, 2, 3].map(|id| (id, false));
    while let [step, length, rest @ ..] = script {
        let body;
        (body, script) = rest.split_at(rest.len().min(usize::from(length % 64)));
        let (caller, action) = (step % 4, step / 4 % 8);
        let (id, has_greeted) = &mut callers[usize::from(caller)];
        let token = if u64::from(caller) < TRUSTED { TOKEN } else { TOKEN_REQUEST };
        let greeting = postcard::to_stdvec(&Greeting { token, version: VERSION.into() }).unwrap();
        let hello = Hello {
            rank: caller.into(),
            n_pes: 2,
            who: who(Some(caller.into())),
            runs_coordinator: false,
            timeout: Duration::MAX,
        };
        let stays = match action {
            0 => None,
            1 => {
                state.process_exited(who(Some(caller.into())), body.is_empty());
                Some(())
            }
            _ if std::mem::replace(has_greeted, true) => state.request(*id, body),
            2 => state.greet(*id, &[&token, body].concat()),
            3 => state.greet(*id, &[&greeting, body].concat()),
            _ => state.greet(*id, &postcard::to_extend(&hello, greeting).unwrap()),
        };
        assert!(
            token == TOKEN || !state.is_member(*id),
            "a connection without the token has joined"
        );
        if stays.is_none() {
            state.connection_ended(*id, None);
            (*id, *has_greeted) = (*id + 4, false);
        }
        state.check_deadline();
        for (_, frame) in state.outbox.drain(..) {
            wire::read::<Reply>(&*frame, wire::MAX_REPLY).expect("a PE can read each reply");
        }
        let now = state.verdict.as_ref().map(ToString::to_string);
        assert!(verdict.is_none() || verdict == now, "the verdict has changed");
        verdict = now;
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_are_handled_cleanly(bytes: Vec<u8>) {
            super::check_any_bytes(&bytes);
        }

        /// Small bytes are often a request.
        #[test]
        fn so_is_anything_after_two_pes_have_met(steps in vec((8..32_u8, vec(0..6_u8, 0..4)), 0..20)) {
            let steps = steps.iter().flat_map(|(step, body)| [&[*step, body.len() as u8], &body[..]].concat());
            super::check_any_bytes(&[16, 0, 17, 0].into_iter().chain(steps).collect::<Vec<_>>());
        }
    }
}
