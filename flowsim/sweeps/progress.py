"""A progress bar that leaves the process as it was."""

from tqdm.std import TqdmDefaultWriteLock, tqdm


class ProgressBar(tqdm):
    """tqdm's own, even if hidden, leaves a thread and fixes multiprocessing's start method."""

    monitor_interval = 0


ProgressBar.set_lock(TqdmDefaultWriteLock.th_lock)
