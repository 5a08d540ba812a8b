# A recorded file may ask gdb to run a script, or to look for its symbols on the network.
set auto-load off
set debuginfod enabled off

# gdb does not say which thread is to step backward, so cordon takes the one that it last asked about. These make it ask
# anew, whatever it has cached. They run for the reverse commands too.
define hook-step
  maintenance flush register-cache
end
define hook-stepi
  maintenance flush register-cache
end
define hook-next
  maintenance flush register-cache
end
define hook-nexti
  maintenance flush register-cache
end
