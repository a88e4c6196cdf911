"""Whole jobs on a GPU, at training sizes and large ones, beside torch's fastest way to do each."""

from . import blobs, masks, runs, segments, sync

JOBS = (*runs.JOBS, *segments.JOBS, *blobs.JOBS, *sync.JOBS, *masks.JOBS)
