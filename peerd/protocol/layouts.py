"""Comparing models with the other members, so that a difference is named rather than averaged."""

from collections.abc import Mapping

from peerd.membership.seats import MemberId
from peerd.protocol.effects import Outbox
from peerd.protocol.events import Outvoted
from peerd.protocol.members import Members
from peerd.protocol.messages import Status, WantLayout
from peerd.protocol.peers import Peers
from peerd.weights.layout import ModelLayout


class LayoutCheck:
    def __init__(self, members: Members, peers: Peers, outbox: Outbox) -> None:
        self._members, self._peers, self._outbox = members, peers, outbox
        self.trainers: ModelLayout | None = None  # while a trainer is prepared

    def ask(self, own: ModelLayout | None) -> None:
        if own is not None or self._members.is_hub(self._members.me):
            self._outbox.send(self._peers.unknown(own), WantLayout())

    def differences(self, own: ModelLayout | None) -> dict[MemberId, str]:
        differing = self._peers.differing(own).items()
        return {member: own.difference(theirs) or "" for member, theirs in differing if own}

    def refuses_trainer(
        self, committed: ModelLayout | None, statuses: Mapping[MemberId, Status]
    ) -> bool:
        """If its model is not the head's, or before there is a head, not that of most members."""
        if (own := self.trainers) is None:
            return False
        theirs = committed
        if theirs is None:
            votes = [s.layout for m, s in statuses.items() if not self._members.is_hub(m)]
            theirs = self._peers.outvoting(own, votes)
        if theirs is None or theirs.digest == own.digest:
            return False
        self.trainers = None
        self._outbox.tell(Outvoted(own.difference(theirs) or "", committed is not None))
        return True
