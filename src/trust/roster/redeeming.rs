//! Redeeming an invite, at the admin that made it and at the device that has it.

use super::{Roster, issued::InviteState, state::State};
use crate::{
    device::DeviceName,
    trust::{Access, ChannelBinding, DeviceKey, Error, JoinAnswer, JoinObstacle, JoinRequest},
};

impl Roster {
    /// Answers a request for one of this device's invites, which came over `channel`. A use is on
    /// disk before this returns.
    pub(crate) fn redeem(&self, request: &JoinRequest, channel: &ChannelBinding) -> JoinAnswer {
        // Without the lock, so that strangers cannot hold up an admin's commands.
        let find = |state: &State| {
            let mut of_name = (state.issued.invites.iter()).filter(|it| it.name == request.name);
            of_name.find(|it| request.is_proved_by(&it.secret)).cloned()
        };
        if find(&self.state()).is_none() {
            return JoinObstacle::Unknown.into();
        }
        let (transaction, state) = self.begin();
        let Some(invite) = find(&state) else {
            return JoinObstacle::Unknown.into();
        };
        let (name, key_info) = (&invite.name, &request.key_info.0);
        let key = DeviceKey::new(name.clone(), invite.generation, key_info);
        let is_exposed = invite.access == Access::Admin && !request.is_direct(channel);
        let obstacle = state.obstacle_to(&invite, Some(&key));
        if let Some(obstacle) = obstacle.or(is_exposed.then_some(JoinObstacle::NeedsDirectLink)) {
            if obstacle == JoinObstacle::Used {
                tracing::warn!(device = %name, "a second machine tried an invite that was used, and was refused");
            }
            return request.refusal(obstacle, &invite.secret);
        }
        let redeem = || {
            let (access, replaces) = (&invite.access, invite.replaces);
            let admission = state.admit(key_info, name, invite.generation, access, replaces)?;
            // The same key asks again if it has missed the answer.
            if invite.state == InviteState::Unused {
                transaction.commit(|state| {
                    let mut invites = state.issued.invites.iter_mut();
                    if let Some(used) = invites.find(|it| it.secret == invite.secret) {
                        used.state = InviteState::UsedBy(key.id.clone());
                    }
                    state.take_admission(&admission)?;
                    if let Some(grant) = &invite.later_grant {
                        state.issued.vouch(&key, &Access::Guest(grant.clone()));
                    }
                    Ok(())
                })?;
                tracing::info!(device = %name, "redeemed an invite");
            }
            Ok::<_, Error>(request.acceptance(state.welcome(&admission)?, &invite.secret))
        };
        redeem().unwrap_or_else(|error| {
            tracing::warn!(device = %name, %error, "cannot redeem an invite");
            request.refusal(JoinObstacle::DiskFailing, &invite.secret)
        })
    }

    /// Why this device's invite has not been redeemed, with the admin that made it.
    pub(crate) fn join_obstacle(&self) -> Option<(DeviceName, JoinObstacle)> {
        self.state().obstacle.clone()
    }

    /// `None` unless this device has an invite that may still work.
    pub(crate) fn join_request(&self, channel: &ChannelBinding) -> Option<JoinRequest> {
        JoinRequest::new(&self.identity(), channel).filter(|_| self.wants_to_join())
    }

    /// Whether this device has a certificate to sync by. It does not use that while it has an invite
    /// from an admin that its present authority does not let in, since it may be following a thief.
    pub(crate) fn may_sync(&self) -> bool {
        let is_moving = self.wants_to_join();
        let state = self.state();
        let is_let_in = |inviter| state.register.of(inviter).valid_keys().next().is_some();
        state.identity.has_certificate()
            && !(is_moving && state.identity.inviter().is_some_and(|it| !is_let_in(it)))
    }

    pub(crate) fn wants_to_join(&self) -> bool {
        (self.state().obstacle.as_ref()).is_some_and(|(_, obstacle)| !obstacle.is_final())
    }

    /// Takes the answer to this device's request, and blocks until its certificate is on disk.
    /// Says whether the answer could be believed.
    pub(crate) fn take_answer(&self, request: &JoinRequest, answer: JoinAnswer) -> bool {
        let (transaction, state) = self.begin();
        let Some(ticket) = state.identity.ticket() else {
            return true;
        };
        let is_proved = request.is_answered_by(&answer, &ticket.secret);
        let (obstacle, next) = match answer {
            JoinAnswer::Welcome(welcome, _) if is_proved => {
                match state.identity.welcomed(welcome) {
                    Some(joined) => (None, Some(joined)),
                    None => return false,
                }
            }
            JoinAnswer::Refused(obstacle, _) if !obstacle.is_final() => (Some(obstacle), None),
            JoinAnswer::Refused(it, _) if is_proved => (Some(it), state.identity.without_ticket()),
            _ => return false,
        };
        let saved = next.as_ref().map(|next| transaction.save_identity(next));
        let (obstacle, next) = match saved {
            Some(Err(_)) => (obstacle.or(Some(JoinObstacle::DiskFailing)), None),
            _ => (obstacle, next),
        };
        let obstacle = obstacle.map(|it| (ticket.inviter().clone(), it));
        self.change(|state| {
            // A member that is cut off knows less than an answer that came through another.
            let is_final = (state.obstacle.as_ref()).is_some_and(|(_, it)| it.is_final());
            let is_news = next.is_some() || (state.obstacle != obstacle && !is_final);
            if let Some(next) = next {
                // An admin has just taken this device in, so its own past word counts no more.
                state.issued.exclusions.retain(|_| obstacle.is_some());
                state.set_identity(next);
            }
            if is_news {
                state.obstacle = obstacle;
            }
            is_news
        });
        true
    }
}
