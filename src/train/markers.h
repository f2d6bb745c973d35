// A base model has never seen its chat markers, and a LoRA alone cannot teach it to read or write them.
#pragma once

#include "train/session.h"

// Names the markers in the data whose rows, in a frozen embedding or head, look untrained. The model must be bound.
ow_status ow_warn_of_untrained_markers(const ow_session *session, ow_error *error);
