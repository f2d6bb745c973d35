// The control images of edit training. That of "sub/a.png" is "sub/a.jpg" or "a.jpg" in the control folder, with any
// image's ending. Several are numbered, as "a_0.jpg" and "a_1.jpg".
#pragma once

#include "data/images/list.h"

// Gives the list's images from `first` on, which lie in or below `folder`, their control images in each of `controls`.
// An image without one is refused.
ow_status ow_list_controls(ow_image_list *list, size_t first, const char *folder, ow_path_list controls,
                           const ow_callbacks *report, ow_error *error);
