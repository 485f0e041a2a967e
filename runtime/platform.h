// Every call to the operating system lives under platform/, so that a port touches nothing else.
#pragma once

#include "runtime/platform/cpu.h"
#include "runtime/platform/cpu_features.h"
#include "runtime/platform/files.h"
#include "runtime/platform/memory.h"
#include "runtime/platform/signals.h"
#include "runtime/platform/terminal.h"
#include "runtime/platform/topology.h"
#include "runtime/platform/uncached.h"
