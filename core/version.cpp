// Compiled anew by each link, which gives the two values.
#include "core/version.h"

const char* const ix::kCommit = IX_COMMIT;
const char* const ix::kBuild = IX_BUILD;
