# Naive implementations that share no arithmetic with the server but the elementary functions. The
# tests and the load tester check answers against them.
clserve_library(clserve_reference . clserve_common)
