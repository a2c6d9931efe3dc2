from .numeric import make_ad_hoc as make_ad_hoc
from .numeric import make_ising as make_ising
from .numeric import make_subspaces as make_subspaces
from .search import make_discrete_logs as make_discrete_logs
from .search import make_indicators as make_indicators
from .search import make_pattern_images as make_pattern_images
from .search import make_pattern_texts as make_pattern_texts
