// Calls that are enqueued on a stream.
#pragma once
