# Compiles SOURCES and RUNTIME_SOURCES into PROGRAM with COMPILER.
PROGRAM := $(BUILD)/network.elf
OBJECTS := $(patsubst %,$(BUILD)/%.o,$(SOURCES) $(RUNTIME_SOURCES))
COMPILE := $(COMPILER) -std=c99 $(TC_CFLAGS) $(CFLAGS)
LINK_FLAGS := $(TC_LDFLAGS) $(LDFLAGS) -lm $(TC_LIBRARIES)

all: $(PROGRAM) $(IMAGES)

$(BUILD)/flags: always
	$(call require,$(COMPILER),$(COMPILER_ADVICE))
	$(call record,$(COMPILE) $(LINK_FLAGS) $(SOURCES))

$(BUILD)/%.o: % $(BUILD)/flags
	@mkdir -p $(@D)
	@echo "CC $<" >&2
	@$(COMPILE) -MMD -MP -c $< -o $@

$(PROGRAM): $(OBJECTS) $(LINKER_SCRIPT)
	@$(COMPILE) $(OBJECTS) $(LINK_FLAGS) -o $@

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d)
