# `make mpi` builds ./inference-x-mpi. It is the plain program with another main(), and nothing else depends on MPI.
MPI_BIN ?= $(BIN)-mpi
MPI_PACKAGE ?= $(firstword $(foreach name,ompi-c mpich,$(shell pkg-config --exists $(name) && echo $(name))))
MPI_FLAGS = -DIX_MPI $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(MPI_PACKAGE)))
MPI_SOURCES := infer.cpp runtime/platform/mpi_ring.cpp
MPI_OBJECT := $(BUILD)/mpi.o

mpi:
	@scripts/packages.sh install build download mpi
	@$(MAKE) $(PARALLEL) $(MPI_BIN)

$(MPI_OBJECT): $(MPI_SOURCES) | have-packages
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) $(HOST_FLAGS) $(OPTIMIZE) $(PACKAGE_FLAGS) $(MPI_FLAGS) $(CXXFLAGS) -c $(call together,$(MPI_SOURCES)) -o $@

$(MPI_BIN): $(filter-out $(BUILD)/infer.o,$(PROGRAM_OBJECTS)) $(MPI_OBJECT) $(SHARED_OBJECTS) $(HTTPLIB_OBJECT)
	$(LINK) $(STAMP) $^ $(PACKAGE_LIBS) $(shell pkg-config --libs $(MPI_PACKAGE)) -o $@

.PHONY: mpi
-include $(MPI_OBJECT:.o=.d)
