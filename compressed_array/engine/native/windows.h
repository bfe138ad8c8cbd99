/* Reductions over a sliding window. */
#ifndef WINDOWS_H
#define WINDOWS_H

#include "engine.h"

PyObject *slide_windows(PyObject *module, PyObject *arguments);

#endif
