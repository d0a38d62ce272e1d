from . import compat as compat
from . import datasets as datasets
from . import metrics as metrics
from . import operators as operators
from . import reference as reference
from . import video as video
from ._core.result import Decomposition as Decomposition
from ._core.runtime import instruction_set as instruction_set
from ._core.sold import SoldFit as SoldFit
from ._decompose import decompose as decompose
from ._decompose import estimate_rank as estimate_rank
from ._estimators.imputer import RobustImputer as RobustImputer
from ._estimators.robust_pca import RobustPCA as RobustPCA
from ._estimators.subspace_clustering import SubspaceClustering as SubspaceClustering
from ._out_of_core.result import LazyDecomposition as LazyDecomposition
from ._sold import sold as sold
from ._utils.progress import Iteration as Iteration
from ._utils.warnings import ConvergenceWarning as ConvergenceWarning
from ._utils.warnings import MissingDataWarning as MissingDataWarning
from ._utils.warnings import ScaleWarning as ScaleWarning
from ._utils.warnings import StructureWarning as StructureWarning

__version__: str
