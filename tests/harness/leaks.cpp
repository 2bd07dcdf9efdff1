#ifdef __SANITIZE_ADDRESS__
// MPI_Finalize unloads the MPI's plug-ins, whose leaks could then not be told by their library's name.
extern "C" [[gnu::visibility("default")]] int dlclose(void*) noexcept { return 0; }
#endif
