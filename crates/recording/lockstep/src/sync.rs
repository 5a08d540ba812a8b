//! Whether the variants of an address space are in sync, and whether its followers may run. This touches no task.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Followers {
    /// They stay where they are until the leader next runs.
    Stopped,
    /// They stay for a moment although the leader runs: for a signal that it is about to take, or so that its agent
    /// gets ahead of theirs.
    Held,
    /// Each runs whenever it can.
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SyncState {
    is_in_sync: bool,
    followers: Followers,
}

impl SyncState {
    /// The state at a rendezvous, and so at the start of a program or a task.
    pub const AT_RENDEZVOUS: Self = Self { is_in_sync: true, followers: Followers::Stopped };

    pub fn is_in_sync(self) -> bool {
        self.is_in_sync
    }

    pub fn are_followers_held(self) -> bool {
        self.followers == Followers::Held
    }

    pub fn are_followers_released(self) -> bool {
        self.followers == Followers::Released
    }

    /// Whether each variant is making its own way to the next rendezvous.
    pub fn is_running_free(self) -> bool {
        !self.is_in_sync && self.are_followers_released()
    }

    /// The leader has stopped, which ends any hold.
    pub fn leader_stopped(&mut self, has_moved: bool) {
        if self.are_followers_held() {
            self.followers = Followers::Stopped;
        }
        self.is_in_sync &= !has_moved;
    }

    pub fn hold(&mut self) {
        self.followers = Followers::Held;
    }

    /// `all_wait` says that every follower is at a sync point, so that none will move.
    pub fn release(&mut self, all_wait: bool) {
        self.followers = Followers::Released;
        self.is_in_sync &= all_wait;
    }

    pub fn halt(&mut self) {
        self.followers = Followers::Stopped;
    }

    /// The variants have been halted at different instructions, and are to take a signal there.
    pub fn break_sync(&mut self) {
        self.is_in_sync = false;
    }

    /// The variants have been halted at instructions that are as good as the same.
    pub fn assume_sync(&mut self) {
        self.is_in_sync = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sync_lasts_until_some_variant_moves() {
        let mut state = SyncState::AT_RENDEZVOUS;
        state.leader_stopped(false);
        state.release(true);
        assert!(state.is_in_sync() && !state.is_running_free());

        let (mut by_leader, mut by_follower) = (state, state);
        by_leader.leader_stopped(true);
        by_follower.release(false);
        assert!(by_leader.is_running_free() && by_follower.is_running_free());
    }

    #[test]
    fn waiting_at_sync_points_is_not_yet_a_rendezvous() {
        let mut state = SyncState::AT_RENDEZVOUS;
        state.release(false);
        state.leader_stopped(false);
        state.release(true);
        assert!(!state.is_in_sync());
    }

    #[test]
    fn the_leaders_stop_ends_a_hold_but_not_a_release() {
        let mut state = SyncState::AT_RENDEZVOUS;
        state.hold();
        state.leader_stopped(false);
        assert_eq!(state, SyncState::AT_RENDEZVOUS);
        state.release(false);
        state.leader_stopped(true);
        assert!(state.are_followers_released());
        state.halt();
        assert!(!state.is_running_free() && !state.is_in_sync());
    }
}
