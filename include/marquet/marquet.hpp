#pragma once

#include <marquet/engine.hpp>
#include <marquet/error.hpp>
#include <marquet/log.hpp>
#include <marquet/tools.hpp>
