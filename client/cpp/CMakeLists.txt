clserve_library(clserve_client . clserve_wire)
