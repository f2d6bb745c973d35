// The parts of ow_layout_make, in the order in which it calls them. Each returns false if memory ran out.
#pragma once

#include "engine/layout.h"

// Whether the value is resident, given that it is no activation.
bool ow_stays_resident(const ow_job *job, const ow_choices *choices, const ow_value *value);

// Cuts the nodes into stages and their matrices into slices, and notes each value's first and last use.
bool ow_cut_stages(ow_layout *layout);
// Gives every value its place.
bool ow_place_values(ow_layout *layout);
// Lists what each stage streams, which sizes the rings.
bool ow_list_uses(ow_layout *layout);
