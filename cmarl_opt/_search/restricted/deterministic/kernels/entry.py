"""One way in to the kernels, so that they compile in one piece."""

from cmarl_opt._search.compiling.marks import in_place

from .growing import grow
from .structures import Search, Thinning
from .thinning import thin


@in_place
def grow_or_thin(search: Search, thinning: Thinning, threshold: float, last_step: int) -> int:
    """It thins if `thinning` has room for a proof."""
    return thin(search, thinning) if len(thinning.preorder) else grow(search, threshold, last_step)
