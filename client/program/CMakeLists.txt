# What clserve and clserve-load share, and the client library has no use for.
clserve_library(clserve_program . clserve_common)
