// Package vllm tests muster on real vLLM, built for the CPU. A replica takes
// half a minute to start, so one test shares two of them among its steps.
package vllm
