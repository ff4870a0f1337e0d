# For find_package(Lockstep). It gives lockstep::kernels and, unless the runner was left out, lockstep::lockstep.
# Those are static; lockstep::kernels_shared and lockstep::lockstep_shared are shared.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/LockstepTargets.cmake")
