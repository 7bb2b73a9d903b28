#pragma once

// The one header that a user of the C++ client includes.

#include "client/cpp/client.h"
