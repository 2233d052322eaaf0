#pragma once

#include <marquet/builder.hpp>
#include <marquet/custom.hpp>
#include <marquet/engine.hpp>
#include <marquet/error.hpp>
#include <marquet/log.hpp>
#include <marquet/operations.hpp>
#include <marquet/tools.hpp>
