"""A switch's shared buffer, and the accounting by ingress port and priority that drives PFC.

Each lossless (port, priority) has an account with headroom, and perhaps a reserve, set aside. The rest
is one shared pool. A packet fills the reserve first. It goes to the pool while its account is within the
threshold, which is either fixed or alpha times the pool's free bytes. Otherwise it goes to headroom, and the
sender is to be paused. Departures empty the headroom first. Lossy packets use the pool, within the limits of
their egress queue.
"""

from typing import final

from mypy_extensions import i64


class Account:
    def __init__(self, headroom: i64, alpha: float, xoff: i64, xon_offset: i64, reserve: i64 = 0) -> None:
        self.headroom = headroom
        self.alpha = alpha
        self.xoff = xoff  # zero selects the dynamic threshold
        self.xon_offset = xon_offset
        self.reserve = reserve
        self.held: i64 = 0  # in the reserve and the pool together
        self.in_pool: i64 = 0
        self.in_headroom: i64 = 0
        self.peak_bytes: i64 = 0


@final
class SharedBuffer:
    def __init__(self, pool: i64, cnp_reserve: i64) -> None:
        self.free = pool
        self.cnp_reserve = cnp_reserve  # the pool's last bytes: congestion must not silence its own signal

    def admit_lossy(self, size: i64, is_cnp: bool) -> bool:
        if size > (self.free if is_cnp else self.free - self.cnp_reserve):
            return False
        self.free -= size
        return True

    def release_lossy(self, size: i64) -> None:
        self.free += size

    def threshold(self, account: Account) -> float:
        return float(account.xoff) if account.xoff else account.alpha * float(self.free)

    def _is_within_threshold(self, account: Account, amount: i64) -> bool:
        return amount <= account.xoff if account.xoff else float(amount) <= account.alpha * float(self.free)

    def admit(self, account: Account, size: i64) -> bool:
        in_pool = account.held + size - account.reserve
        if in_pool <= 0 or (
            in_pool - account.in_pool <= self.free - self.cnp_reserve and self._is_within_threshold(account, in_pool)
        ):
            self._hold(account, size)
            account.peak_bytes = max(account.peak_bytes, account.held)
        elif account.in_headroom + size <= account.headroom:
            account.in_headroom += size
        else:
            return False
        return True

    def admit_over_threshold(self, account: Account, size: i64) -> bool:
        """Admits a packet to the pool if there is room, however much its account holds."""
        if size > self.free - self.cnp_reserve:
            return False
        self._hold(account, size)
        return True

    def release(self, account: Account, size: i64) -> None:
        from_headroom = size if size < account.in_headroom else account.in_headroom
        account.in_headroom -= from_headroom
        self._hold(account, from_headroom - size)

    def _hold(self, account: Account, change: i64) -> None:
        account.held += change
        in_pool = max(i64(0), account.held - account.reserve)
        self.free -= in_pool - account.in_pool
        account.in_pool = in_pool

    def must_pause(self, account: Account) -> bool:
        if account.in_headroom or not account.in_pool:
            return account.in_headroom > 0
        return account.in_pool >= account.xoff if account.xoff else float(account.in_pool) >= self.threshold(account)

    def stays_paused(self, account: Account, stuck: i64, freed: i64) -> bool:
        """Returns whether a pause would last if only `stuck` bytes remained and the pool gained `freed` bytes."""
        in_pool = min(stuck, account.held) - account.reserve
        limit = self.threshold(account) + (0.0 if account.xoff else account.alpha * float(freed))
        return stuck > account.held or (in_pool > 0 and float(in_pool + account.xon_offset) > limit)

    def may_resume(self, account: Account) -> bool:
        if account.in_headroom:
            return False
        return account.in_pool == 0 or self._is_within_threshold(account, account.in_pool + account.xon_offset)
