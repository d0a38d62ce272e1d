from ._dfm import pcp as pcp
from ._dganguli import R_pca as R_pca
from ._dganguli import RobustPCA as RobustPCA
from ._pyrpca import rpca_pcp_ialm as rpca_pcp_ialm
from ._skpcp import PCP as PCP
from ._tensorly import robust_pca as robust_pca
